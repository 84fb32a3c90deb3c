"""The thread that renews the claims held by this process. Holding none, it sleeps and runs no SQL."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import structlog
from django.db import connection

from recovery.errors import redact

log = structlog.get_logger(__name__)


class TryAgain(Exception):
    """A renewal met a locked row, and did not wait for it."""


@dataclass(eq=False)
class _Renewal:
    renew: Callable[[], bool]
    period: float
    next_at: float


class _Renewer(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="bide-renewal", daemon=True)
        self.changed = threading.Condition()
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


@cache
def _renewer(pid: int) -> _Renewer:
    """This process's renewal thread. It is cached by process id, since a forked child inherits no thread."""
    renewer = _Renewer()
    renewer.start()
    return renewer


@contextmanager
def every(seconds: float, renew: Callable[[], bool], *, first: float | None = None) -> Iterator[None]:
    """Call `renew` while the block runs, until it returns False. It must never wait for a lock."""
    renewer = _renewer(os.getpid())
    held = _Renewal(renew, seconds, time.monotonic() + (seconds if first is None else first))
    with renewer.changed:
        renewer.held.add(held)
        if held.next_at < renewer.wakes_at:
            renewer.changed.notify()
    try:
        yield
    finally:
        with renewer.changed:
            renewer.held.discard(held)


def wait_until_idle() -> None:
    """Wait until this process has nothing to renew or watch."""
    while _renewer(os.getpid()).held:
        time.sleep(0.1)
