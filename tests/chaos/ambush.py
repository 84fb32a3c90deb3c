"""Holding a worker's call to a stand-in, so that a fault strikes after it acted and before it answers."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Passing:
    what: str
    pid: int | None = None  # of the caller, where the stand-in is told it
    port: int | None = None  # of the stand-in, where it is not
    about: tuple = ()


class Ambush:
    def __init__(self):
        self._lock, self._laid = threading.Lock(), []

    def pass_by(self, passing):
        with self._lock:
            trap = next((trap for trap in self._laid if trap[0](passing)), None)
            if trap is None:
                return
            self._laid.remove(trap)
        _, caught, released = trap
        caught.set_result(passing)
        released.wait()

    @contextmanager
    def laid(self, wanted):
        """Gives a Future of the first call that is `wanted`. That call is held until the block ends."""
        trap = _, caught, released = wanted, Future(), threading.Event()
        with self._lock:
            self._laid.append(trap)
        try:
            yield caught
        finally:
            with self._lock:
                self._laid = [other for other in self._laid if other is not trap]
            released.set()
