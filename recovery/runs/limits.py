"""The limits that a flow declares. They can be made before Django is set up."""

import re
from dataclasses import dataclass
from datetime import timedelta

from recovery.base.durations import parse_duration
from recovery.errors import Invalid

MAX_SIZE = 100_000


@dataclass(frozen=True, kw_only=True)
class Limit:
    """At most `concurrency` runs at once, or at most `rate` ("100/min") started, in each workspace.

    `per` names a parameter of the flow, and gives each of its values a limit of its own. With `keep`, a run
    holds its slot while it is parked too.
    """

    concurrency: int | None = None
    rate: str | None = None
    per: str | None = None
    keep: bool = False

    def __post_init__(self) -> None:
        if (self.concurrency is None) == (self.rate is None):
            raise Invalid("limit", "give either concurrency or rate; for both, give the flow two limits")
        if self.keep and self.rate:
            raise Invalid("keep", "it applies to concurrency, not to a rate")
        if not isinstance(self.size, int) or not 1 <= self.size <= MAX_SIZE:
            raise Invalid("rate" if self.rate else "concurrency", f"it must be from 1 to {MAX_SIZE:,}")
        if self.rate and not self.period:
            raise Invalid("rate", "its period must be above zero")

    @property
    def size(self) -> int:
        return self._rate[0] if self.concurrency is None else self.concurrency

    @property
    def period(self) -> timedelta | None:
        return self._rate[1] if self.concurrency is None else None

    @property
    def _rate(self) -> tuple[int, timedelta]:
        found = re.fullmatch(
            r"(\d+)\s*(?:/|per\b|an?\b|every\b)\s*(\d.*|[a-z]+)", str(self.rate).strip().lower()
        )
        if not found:
            raise Invalid("rate", 'write a rate such as "100/min", "5 per second" or "10/30s"')
        return int(found[1]), parse_duration(found[2] if found[2][0].isdigit() else f"1{found[2]}", "rate")
