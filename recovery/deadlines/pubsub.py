"""Waiting in a caller's process for a row to change, woken by Redis pub/sub instead of polling."""

import time
from collections.abc import Callable
from contextlib import closing

from django.db import connection, transaction

from recovery.base.compat import connection_pool
from recovery.base.redis_client import redis_client, try_redis

# A pub/sub message can be lost, so the row is read again this often regardless.
_RECHECK_SECONDS = 5.0


def publish(subject: object) -> None:
    """Tell whoever waits on this id, once the current transaction has committed."""
    transaction.on_commit(lambda: try_redis(lambda: redis_client().publish(f"bide:{subject}", "")))


def wait_until(done: Callable[[], bool], subject: object, seconds: float) -> bool:
    if done():
        return True
    give_up = time.monotonic() + seconds
    with closing(redis_client().pubsub()) as listener:
        # The subscription's confirmation is a message too, so the row is reread once none can be missed.
        listening = try_redis(lambda: listener.subscribe(f"bide:{subject}"))
        while (left := give_up - time.monotonic()) > 0:
            pause = min(left, _RECHECK_SECONDS)
            if connection_pool() and not connection.in_atomic_block:
                connection.close()  # back to the pool, or a few waiting requests would hold all of it
            listening = listening and try_redis(lambda: listener.get_message(timeout=pause))  # noqa: B023
            if not listening:
                time.sleep(min(pause, 1))
            if done():
                return True
    return False
