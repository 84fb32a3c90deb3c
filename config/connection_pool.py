"""The web process's pool of connections, set to recover at once when PostgreSQL comes back or moves."""

from typing import Any

from psycopg import Connection, OperationalError
from psycopg_pool import ConnectionPool

from recovery.base.compat import connection_pool

_check = ConnectionPool.check_connection


def _has_been_fenced(connection: Connection[Any]) -> bool:
    """libpq chooses the server that takes writes only as it connects. The server reports this unasked."""
    is_read_only = connection.info.parameter_status("default_transaction_read_only") == "on"
    return is_read_only and connection.info.get_parameters().get("target_session_attrs") == "read-write"


def _check_or_renew_all(connection: Connection[Any]) -> None:
    # The pool sleeps 1, 2, 4 s between dead connections, so a request would time out before a live one.
    try:
        _check(connection)
        if _has_been_fenced(connection):
            connection.close()
            raise OperationalError("This server has become read-only.")
    except OperationalError:
        connection_pool().drain()
        raise


def _reconnect_if_wanted(pool: ConnectionPool[Any]) -> None:
    if pool.get_stats()["requests_waiting"]:
        pool.check()  # which begins a new attempt


# Left alone, the pool doubles its pause for five minutes, and so stays down long after PostgreSQL is back.
RECONNECTING = {"reconnect_timeout": 2, "reconnect_failed": _reconnect_if_wanted}


def install_check() -> None:
    """Replace the pool's `check_connection`: Django passes that one to its pool, and accepts no other."""
    ConnectionPool.check_connection = staticmethod(_check_or_renew_all)  # type: ignore[method-assign,assignment]
