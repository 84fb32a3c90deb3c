"""While several workspaces are active, a worker keeps its last free thread for one that has none."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache

from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.this_worker import this_worker
from recovery.ids import first_id
from recovery.models import DEFAULT_WORKSPACE

ACTIVE_FOR = timedelta(days=1)
_CLAIM_SECONDS = 1


def active_workspaces(at_most: int) -> frozenset[str]:
    """Those that have a run under way, or were made, given a key or had a run started in the last day."""
    since = timezone.now() - ACTIVE_FOR
    rows = sql_functions.call("active_workspaces", since, first_id(since), DEFAULT_WORKSPACE, at_most)
    return frozenset(name for (name,) in rows)


@lru_cache(maxsize=1)
def _active_during(second: int) -> frozenset[str]:
    return active_workspaces(this_worker.threads)  # so many cannot all have one of the other threads


class _Threads:
    """Which workspace each thread of this process serves."""

    def __init__(self) -> None:
        self._serving: dict[int, str | None] = {}  # None while the thread claims a run
        self._changed = threading.Condition()
        self.turned_away = False  # runs may be due that wait for a thread to come free

    @contextmanager
    def claiming(self, *, has_a_run: bool = False) -> Iterator[list[str]]:
        """Count this thread as busy for the block. Yields the workspaces that may not have it."""
        with self._changed:
            barred = [] if has_a_run else self._barred()
            self.turned_away = bool(barred)
            self._serving[threading.get_ident()] = None
        try:
            yield barred
        finally:
            with self._changed:
                del self._serving[threading.get_ident()]
                self._changed.notify_all()

    def serve(self, workspace: str) -> None:
        with self._changed:
            self._serving[threading.get_ident()] = workspace
            self._changed.notify_all()

    def are_contested(self) -> bool:
        """Whether a thread may have to be kept for another workspace."""
        return len(_active_during(int(time.monotonic()))) > 1

    def _is_last(self) -> bool:
        return 0 < len(self._serving) >= this_worker.threads - 1

    def _barred(self) -> list[str]:
        if not self._is_last() or len(active := _active_during(int(time.monotonic()))) < 2:
            return []
        self._changed.wait_for(
            lambda: not self._is_last() or None not in self._serving.values(), _CLAIM_SECONDS
        )
        served = set(self._serving.values())
        return sorted(filter(None, served)) if self._is_last() and active - served else []


threads = _Threads()
