"""Waiting in a caller's process for a row to change, woken by Redis pub/sub instead of polling."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from django.db import connection, transaction

from recovery.base.compat import connection_pool
from recovery.base.redis_client import redis_client, try_redis
from recovery.deadlines.subscription import channel, subscription

# A pub/sub message can be lost, so the row is read again this often regardless.
_RECHECK_SECONDS = 5.0
_RECHECK_SECONDS_WITHOUT_REDIS = 1.0
_unsent: deque[object] = deque()
_sending = threading.Lock()


def publish(subject: object) -> None:
    """Tell whoever waits on this id, once the current transaction has committed."""
    transaction.on_commit(lambda: _send(subject))


def _send(subject: object) -> None:
    """A thread that is already sending takes this along, in one message with any others."""
    _unsent.append(subject)
    while _unsent and _sending.acquire(blocking=False):
        try:
            subjects = [_unsent.popleft() for _ in range(len(_unsent))]
            try_redis(partial(_publish_all, subjects))
        finally:
            _sending.release()


def _publish_all(subjects: list[object]) -> None:
    """One message, on the first subject's channel, whose body names the channels of the others."""
    if subjects:
        first, *others = map(channel, subjects)
        redis_client().publish(first, "\n".join(others))


def recheck_seconds() -> float:
    return _RECHECK_SECONDS if subscription.is_live else _RECHECK_SECONDS_WITHOUT_REDIS


def wait_until(done: Callable[[], bool], subject: object, seconds: float) -> bool:
    """Block this thread until `done()`, or for so many seconds. Returns whether it is done."""
    if done():
        return True
    give_up, woken = time.monotonic() + seconds, threading.Event()
    with subscription.listening(subject, woken.set):
        while not done():  # first for what was published before it listened
            if (left := give_up - time.monotonic()) <= 0:
                return False
            if connection_pool() and not connection.in_atomic_block:
                connection.close()  # back to the pool, or a few waiting threads would hold all of it
            woken.wait(min(left, recheck_seconds()))
            woken.clear()
    return True
