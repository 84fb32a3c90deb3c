"""The bound on a chaos run. Every wait goes through it, so all threads stop together."""

import threading
import time


class Stopped(Exception):
    """The run is over, or out of time."""


class Clock:
    def __init__(self, seconds):
        self.began, self.seconds, self._stopped = time.monotonic(), seconds, threading.Event()

    @property
    def elapsed(self):
        return time.monotonic() - self.began

    def stop(self):
        self._stopped.set()

    def sleep(self, seconds):
        if self._stopped.wait(max(seconds, 0)) or self.elapsed > self.seconds:
            raise Stopped

    def until(self, condition, every=0.05, at_most=float("inf")):
        """The first true value of `condition()`, or its last value after `at_most` seconds."""
        give_up = self.elapsed + at_most
        while not (value := condition()) and self.elapsed < give_up:
            self.sleep(every)
        return value
