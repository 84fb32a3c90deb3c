"""The thread that renews the claims held by this process. Holding none, it sleeps and runs no SQL."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import structlog
from django.db import connection

from recovery.base.per_process import per_process
from recovery.errors import redact

log = structlog.get_logger(__name__)


class TryAgain(Exception):
    """A renewal met a locked row, and did not wait for it."""


@dataclass(eq=False, slots=True)
class _Renewal:
    renew: Callable[[], bool]
    period: float
    next_at: float

    def __enter__(self) -> None:
        renewer = _renewer()
        with renewer.lock:
            renewer.held.add(self)
            if self.next_at < renewer.wakes_at:
                renewer.changed.notify()

    def __exit__(self, *_: object) -> None:
        renewer = _renewer()
        with renewer.lock:
            renewer.held.discard(self)


class _Renewer(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="bide-renewal", daemon=True)
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.held: set[_Renewal] = set()
        self.wakes_at = float("inf")

    def run(self) -> None:
        while True:
            for held in self._wait_for_due():
                held.next_at = time.monotonic() + held.period
                try:
                    if not held.renew():
                        held.next_at = float("inf")
                except TryAgain:
                    held.next_at = time.monotonic() + held.period / 5
                except Exception as error:
                    log.warning("could not renew a claim", error=redact(error))
                    held.next_at = time.monotonic() + held.period / 5
                    connection.close()

    def _wait_for_due(self) -> list[_Renewal]:
        with self.changed:
            while not (due := [held for held in self.held if held.next_at <= time.monotonic()]):
                self.wakes_at = min((held.next_at for held in self.held), default=float("inf"))
                self.changed.wait(min(self.wakes_at - time.monotonic(), threading.TIMEOUT_MAX))
            return due


@per_process
def _renewer() -> _Renewer:
    renewer = _Renewer()
    renewer.start()
    return renewer


def every(
    seconds: float, renew: Callable[[], bool], *, first: float | None = None
) -> AbstractContextManager[None]:
    """Call `renew` while the block runs, until it returns False. It must never wait for a lock."""
    next_at = time.monotonic() + (seconds if first is None else first)
    return _Renewal(renew, seconds, next_at)


def wait_until_idle() -> None:
    """Wait until this process has nothing to renew or watch."""
    while _renewer().held:
        time.sleep(0.1)
