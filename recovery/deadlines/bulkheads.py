"""Bulkheads bound a process's outside calls by kind, so one that stalls leaves the others their room."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

from recovery.base.conf import conf
from recovery.deadlines.registry import DeadlineKind

RESERVE = 8
_PATIENCE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10


class Bulkhead:
    """Room for so many follow-ups at once. Those of one `pool` share their database connections."""

    def __init__(self, size: Callable[[], int] = lambda: conf().calls_per_worker, pool: str = "") -> None:
        self._size, self.pool, self._changed = size, pool, threading.Condition()
        self._inside, self._entered_at = 0, 0.0
        self._reserves: dict[str, Bulkhead] = {}

    def enter(self) -> bool:
        """Wait for room only while the work is moving. So a backlog stays in Redis, unless it is stalled."""
        with self._changed:
            patience = self._entered_at + _PATIENCE_SECONDS - time.monotonic()
            if not self._changed.wait_for(lambda: self._inside < self._size(), patience):
                return False
            self._inside, self._entered_at = self._inside + 1, time.monotonic()
            return True

    def leave(self) -> None:
        with self._changed:
            self._inside -= 1
            self._changed.notify()

    def reserve(self, name: str) -> "Bulkhead":
        return self._reserves.setdefault(name, Bulkhead(lambda: RESERVE, self.pool))

    def pause(self) -> timedelta:
        """When to try again: the longer it has been full, the later."""
        full_for = min(max(time.monotonic() - self._entered_at, 1), _LONGEST_PAUSE_SECONDS)
        return timedelta(seconds=full_for * random.uniform(1, 2))


@dataclass(frozen=True)
class Admission:
    bulkhead: Bulkhead = field(default_factory=Bulkhead)
    reserve_of: Callable[[str], str] | None = None

    def enter(self, key: str) -> Bulkhead | None:
        """The bulkhead that had room for this deadline. The caller leaves it."""
        if self.bulkhead.enter():
            return self.bulkhead
        reserve = self.bulkhead.reserve(self.reserve_of(key)) if self.reserve_of else None
        return reserve if reserve and reserve.enter() else None


_ADMISSIONS: dict[str, Admission] = {}


def assign(kind: DeadlineKind, bulkhead: Bulkhead, *, reserve_of: Callable[[str], str]) -> None:
    """Give a kind this bulkhead, in place of one of the usual size.

    While it is full, a deadline may use the small reserve that `reserve_of` names for its key. The names must
    be few, and none may be a user's choice: each adds to the threads that a process can have.
    """
    _ADMISSIONS[kind.name] = Admission(bulkhead, reserve_of)


def admission(kind: str) -> Admission:
    return _ADMISSIONS.get(kind) or _ADMISSIONS.setdefault(kind, Admission())
