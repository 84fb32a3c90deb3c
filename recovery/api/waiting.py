"""How a route with `?wait=` waits."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from django.http import HttpRequest

from recovery.deadlines import pubsub
from recovery.deadlines.waiters import Awaited, Pending
from recovery.observability.outages import Unavailable

SCOPE_KEY = "bide.long_poll"


class Held(Exception):
    """Leaves a view, which gives up its thread. `LongPolls` calls the view again when the wait is over."""


class Hold(NamedTuple):
    awaited: Awaited
    seconds: float  # from the request's arrival


@dataclass
class LongPoll:
    """One request, which may pass through its view several times. So the view must only read."""

    can_be_held: bool = False
    began: float = field(default_factory=time.monotonic)
    is_counted: bool = False  # against its key's rate limit
    hold: Hold | None = None
    outage: Unavailable | None = None
    # Of an event stream: the id that it has reached, and what to wait for before the next pass.
    last_event: int | None = None
    more: Hold | None = None

    @classmethod
    def of(cls, request: HttpRequest) -> "LongPoll":
        found: LongPoll | None = getattr(request, "scope", {}).get(SCOPE_KEY)
        return found or cls()

    def seconds_left(self, seconds: float) -> float:
        return self.began + seconds - time.monotonic()

    def wait(self, seconds: float, pending: Pending, id: UUID, subject: object = None) -> None:
        """Return once the row is no longer pending, or the request is so many seconds old."""
        if (left := self.seconds_left(seconds)) <= 0:
            return
        if not self.can_be_held:
            pubsub.wait_until(lambda: id not in pending([id]), subject or id, left)
        elif id in pending([id]):
            self.hold = Hold(Awaited(pending, id, subject or id), seconds)
            raise Held
