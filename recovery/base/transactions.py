"""Transitions: short transactions whose lock waits are bounded."""

import functools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import structlog
from django.db import (
    DEFAULT_DB_ALIAS,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
    connections,
    transaction,
)
from psycopg.errors import LockNotAvailable, QueryCanceled

from recovery.base.compat import connection_pool, transaction_depth
from recovery.base.conf import conf
from recovery.base.this_worker import this_worker
from recovery.errors import redact

log = structlog.get_logger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

TRANSIENT = (OperationalError, InterfaceError, InternalError)

_CONTENDED = ("55P03", "40P01")  # lock_not_available, deadlock_detected
# SQLSTATEs, or their classes: connection, login, rollback, resources, shutdown, read-only and idle timeout.
_UNAVAILABLE = ("08", "28", "40", "53", "57P", "25006", "25P03", *_CONTENDED)
_CONTENDED_SECONDS = 12
_PATIENT, _BRIEF, _NOT_AT_ALL = "5s", "100ms", "1ms"
_lock_timeout = ContextVar("bide_lock_timeout", default=_PATIENT)


class _LongLock:
    met_at = -math.inf  # when a brief wait of this process last timed out


def lock_timeout() -> str:
    return _lock_timeout.get()


@contextmanager
def impatiently() -> Iterator[None]:
    """Have transitions raise, instead of waiting for a lock that a long transaction holds.

    They still wait for as long as another transition takes. One transaction may hold thousands of locks, so
    for a second after such a wait has timed out, they do not wait at all.
    """
    timeout = _NOT_AT_ALL if time.monotonic() < _LongLock.met_at + 1 else _BRIEF
    token = _lock_timeout.set(timeout)
    try:
        yield
    except OperationalError as error:
        if sqlstate(error) == QueryCanceled.sqlstate:
            # A row's lock is two waits. A timeout that falls between them is reported as a user's cancel.
            error.__cause__ = LockNotAvailable(str(error))
        if timeout == _BRIEF and is_contended(error):
            _LongLock.met_at = time.monotonic()
        raise
    finally:
        _lock_timeout.reset(token)


def bound_lock_waits() -> None:
    """For the rest of this transaction. The second bound makes PostgreSQL drop a frozen process's locks."""
    if transaction_depth(connection) == 1:  # or the bounds are those of whoever began it
        with connection.cursor() as cursor:
            cursor.execute(
                f"SET LOCAL lock_timeout = '{lock_timeout()}';"
                " SET LOCAL idle_in_transaction_session_timeout = '10s'"
            )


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
                bound_lock_waits()
                return function(*args, **kwargs)

        return _retry_contended(once)

    return run


def one_statement(function: Callable[P, T]) -> Callable[P, T]:
    """Like `transition`, for one call of an SQL function, which sets its own lock timeout."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if connection.in_atomic_block:
            return transition(function)(*args, **kwargs)
        return _retry_contended(lambda: function(*args, **kwargs))

    return run


def persistently(write: Callable[[], T], *, seconds: float = math.inf) -> T:
    """Retry an idempotent write for as long as PostgreSQL is unavailable, so that no known result is lost.

    Any other error that may pass is retried for as long as a lease lasts, and so is every error outside a
    worker, where somebody waits for the answer.
    """
    if connections[DEFAULT_DB_ALIAS].in_atomic_block:
        return write()

    def seconds_for(error: Exception) -> float:
        is_outage = this_worker.is_real and _is_unavailable(error)
        return seconds if is_outage else min(seconds, conf().lease.total_seconds())

    return _retry(write, seconds_for)


def lock_name(name: str) -> None:
    """Lock something that has no row, until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def sqlstate(error: BaseException) -> str:
    """The code of the PostgreSQL error behind one of Django's. Empty if the server gave none."""
    return getattr(error.__cause__, "sqlstate", None) or ""


def is_contended(error: BaseException) -> bool:
    return sqlstate(error) in _CONTENDED


def may_pass(error: BaseException, *, was_cut: bool) -> bool:
    """Whether users' transaction met an outage or a deadlock, which is no fault of its own."""
    return isinstance(error, TRANSIENT) and (was_cut or sqlstate(error).startswith(("40", "25006")))


def _is_unavailable(error: Exception) -> bool:
    return not sqlstate(error) or sqlstate(error).startswith(_UNAVAILABLE)


def _retry_contended(write: Callable[[], T]) -> T:
    if lock_timeout() != _PATIENT:
        return write()
    if connection_pool():
        write = functools.partial(_without_holding_a_connection, write)
    return _retry(write, lambda error: _CONTENDED_SECONDS if is_contended(error) else 0)


def _without_holding_a_connection(write: Callable[[], T]) -> T:
    """Requests that wait for a long transaction must leave the pool's connections to the others."""
    try:
        with impatiently():
            return write()
    except OperationalError:
        connection.close()
        raise


def _retry(write: Callable[[], T], seconds_for: Callable[[Exception], float]) -> T:
    began, warned = time.monotonic(), False
    while True:
        try:
            return write()
        except TRANSIENT as error:
            spent = time.monotonic() - began
            if spent >= seconds_for(error):
                raise
            if spent > _CONTENDED_SECONDS and not warned:
                log.warning("waiting for PostgreSQL, with the work in hand kept", error=redact(error))
                warned = True
            if not is_contended(error):
                connection.close()
            time.sleep(random.uniform(0.02, min(0.2 + spent / 20, 1)))
