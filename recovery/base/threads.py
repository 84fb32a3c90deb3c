"""A thread that its starter can stop waiting for. Python cannot stop a thread, so it is left to end."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from types import TracebackType
from typing import Generic, TypeVar

from django.db import connections

T = TypeVar("T")

_STALL_SECONDS = 0.5


def countdown(seconds: float) -> Iterator[float]:
    """Pauses that add up to this time. A spell in which the process stood still hardly counts.

    Otherwise code that holds the GIL would use up the timeouts of every other thread.
    """
    while seconds > 0:
        began, pause = time.monotonic(), min(seconds, 1)
        yield pause
        spent = time.monotonic() - began
        seconds -= spent if spent < pause + _STALL_SECONDS else pause / 10


class AbandonableThread(threading.Thread, Generic[T]):
    """Runs `work`. If that returns after it was abandoned, `late` gets its value."""

    def __init__(self, work: Callable[[], T], name: str, late: Callable[[T], object] | None = None) -> None:
        super().__init__(name=name, daemon=True)
        self._work, self._late = work, late
        self.outcome: Future[T] = Future()  # cancelled if the work is abandoned
        self.ended: Future[None] = Future()

    def run(self) -> None:
        try:
            value = self._work()
        except BaseException as error:
            with suppress(InvalidStateError):
                self.outcome.set_exception(error)
        else:
            self._deliver(value)
        finally:
            self.ended.set_result(None)
            connections.close_all()

    def _deliver(self, value: T) -> None:
        try:
            self.outcome.set_result(value)
        except InvalidStateError:
            if self._late:
                self._late(value)

    def wait(self, seconds: float) -> bool:
        """Whether the work has ended within this time."""
        return any(wait([self.outcome], pause).done for pause in countdown(seconds))

    def traceback(self) -> TracebackType | None:
        """Where it stands now."""
        frame, found = sys._current_frames().get(self.ident or 0), None
        while frame:
            found, frame = TracebackType(found, frame, frame.f_lasti, frame.f_lineno or 0), frame.f_back
        return found

    def abandon(self) -> bool:
        """Stop waiting for the outcome. False if the work has ended already."""
        return self.outcome.cancel()
