"""Transitions: short transactions whose lock waits are bounded."""

import functools
import random
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from django.db import InterfaceError, InternalError, OperationalError, connection, transaction

from recovery.base.conf import conf

P = ParamSpec("P")
T = TypeVar("T")

_CONTENDED = {"55P03", "40P01"}  # lock_not_available, deadlock_detected
_CONTENDED_SECONDS = 12
# The second bound makes PostgreSQL drop a frozen process that holds row locks.
_BOUNDS = "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s'"


def transition(function: Callable[P, T]) -> Callable[P, T]:
    """Run in a transaction of its own, again after a lock timeout or a deadlock.

    Inside the caller's transaction it joins that one, and the bounds and retries are the caller's.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if connection.in_atomic_block:
            with transaction.atomic():
                return function(*args, **kwargs)

        def once() -> T:
            with transaction.atomic():
                with connection.cursor() as cursor:
                    cursor.execute(_BOUNDS)
                return function(*args, **kwargs)

        return _retry(once, _contended, _CONTENDED_SECONDS)

    return run


def one_statement(function: Callable[P, T]) -> Callable[P, T]:
    """Like `transition`, for one call of an SQL function, which sets its own lock timeout."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if connection.in_atomic_block:
            return transition(function)(*args, **kwargs)
        return _retry(lambda: function(*args, **kwargs), _contended, _CONTENDED_SECONDS)

    return run


def persistently(write: Callable[[], T]) -> T:
    """Retry an idempotent write while PostgreSQL is unavailable, for as long as a lease lasts."""
    if connection.in_atomic_block:
        return write()
    return _retry(write, lambda error: True, conf().lease.total_seconds())


def lock_name(name: str) -> None:
    """Lock something that has no row, until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def _contended(error: Exception) -> bool:
    return getattr(error.__cause__, "sqlstate", None) in _CONTENDED


def _retry(write: Callable[[], T], is_transient: Callable[[Exception], bool], seconds: float) -> T:
    give_up = time.monotonic() + seconds
    while True:
        try:
            return write()
        except (OperationalError, InterfaceError, InternalError) as error:
            if not is_transient(error) or time.monotonic() > give_up:
                raise
            if not _contended(error):
                connection.close()
            time.sleep(random.uniform(0.02, 0.2))
