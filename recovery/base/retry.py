"""Bounded retry: a budget of attempts, backoff with jitter, and a kept reason for stopping.

The caller arms a deadline for the time that it is given. `resume` is the way back from every stop.
"""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

from django.utils import timezone

from recovery.errors import storable


class Attempted(Protocol):
    attempts: Any
    stop_reason: Any


@dataclass(frozen=True)
class Retry:
    attempts: int
    first: timedelta = timedelta(seconds=1)
    cap: timedelta = timedelta(hours=1)
    jitter: float = 0.2

    def delay(self, failures: int, at_least: timedelta = timedelta(0)) -> timedelta:
        """Double for each failure. Jitter shortens the backoff, but never below `at_least` (capped too)."""
        seconds = min(self.first.total_seconds() * 2.0 ** min(failures - 1, 60), self.cap.total_seconds())
        backoff = timedelta(seconds=seconds * random.uniform(1 - self.jitter, 1))
        return max(backoff, min(at_least, self.cap))

    def after_failure(
        self, row: Attempted, cause: str, at_least: timedelta = timedelta(0)
    ) -> datetime | None:
        """When to try again. With the budget spent it is None, and the row keeps the reason."""
        if row.attempts < self.attempts:
            return timezone.now() + self.delay(row.attempts, at_least)
        plural = "" if row.attempts == 1 else "s"
        row.stop_reason = storable(f"Stopped after {row.attempts} attempt{plural}. {cause}")
        return None


def resume(row: Attempted) -> None:
    """Give a stopped row a fresh budget."""
    row.attempts = 0
    row.stop_reason = ""
