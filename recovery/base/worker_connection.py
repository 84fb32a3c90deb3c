"""The connection on which a worker's threads share their commits. Users' code never has it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, connection

from recovery.base import compat
from recovery.base.per_process import per_process

_BORROW_SECONDS = 1


@per_process
def _connection() -> tuple[Any, threading.Lock]:
    return compat.connection_for_any_thread(), threading.Lock()


@contextmanager
def worker_connection(*, within: float = -1) -> Iterator[Any]:
    """Have it for the block. After an error it is closed, and the next statement opens another."""
    database, turn = _connection()
    if not turn.acquire(timeout=within):
        raise OperationalError("The worker's connection is in use.")
    try:
        yield database
    except Exception:
        database.close()
        raise
    finally:
        turn.release()


@contextmanager
def any_connection() -> Iterator[Any]:
    """This thread's connection, or the worker's if PostgreSQL has none to spare.

    The worker's goes on claiming runs meanwhile, so their renewals must not depend on getting another.
    """
    try:
        connection.ensure_connection()
    except OperationalError:
        if _connection()[0].connection is None:
            raise
    else:
        yield connection
        return
    with worker_connection(within=_BORROW_SECONDS) as database:
        yield database
