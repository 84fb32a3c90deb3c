"""A check for the web process's pool, to recover at once when PostgreSQL drops every connection."""

from typing import Any

from psycopg import Connection, OperationalError
from psycopg_pool import ConnectionPool

from recovery.base.compat import connection_pool

_check = ConnectionPool.check_connection


def _check_or_renew_all(connection: Connection[Any]) -> None:
    # The pool sleeps 1, 2, 4 s between dead connections, so a request would time out before a live one.
    try:
        _check(connection)
    except OperationalError:
        connection_pool().drain()
        raise


def install_check() -> None:
    """Replace the pool's `check_connection`: Django passes that one to its pool, and accepts no other."""
    ConnectionPool.check_connection = staticmethod(_check_or_renew_all)  # type: ignore[method-assign,assignment]
