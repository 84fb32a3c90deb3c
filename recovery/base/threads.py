"""A thread that its starter can stop waiting for. Python cannot stop a thread, so it is left to end."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Generic, TypeVar

from django.db import connections

T = TypeVar("T")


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
        return bool(wait([self.outcome], min(seconds, threading.TIMEOUT_MAX)).done)

    def abandon(self) -> bool:
        """Stop waiting for the outcome. False if the work has ended already."""
        return self.outcome.cancel()
