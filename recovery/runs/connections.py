"""Users' code shares its thread's database connections with Bide, and with the runs that come after it."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from psycopg.pq import TransactionStatus

from recovery.base import compat
from recovery.base.conf import conf
from recovery.claims import heartbeat
from recovery.errors import Misuse

_SETS_SESSION = re.compile(
    r"(?:^|;)\s*(?:set\s+(?!\s|local\b|transaction\b|constraints\b)|reset\s|listen\s|discard\s)"
    r"|\bpg_(?:try_)?advisory_lock|\bcreate\s+(?:local\s+|global\s+)?temp(?:orary)?\s"
    r"|\bset_config\s*\((?![^)]*\btrue\s*\))",
    re.IGNORECASE,
)
_OPENED: ContextVar[dict[Any, threading.Thread] | None] = ContextVar("bide_opened", default=None)
_IN_TRANSACTION = (TransactionStatus.INTRANS, TransactionStatus.INERROR, TransactionStatus.ACTIVE)


def _is_busy(database: Any) -> bool:
    raw = database.connection
    if isinstance(raw, psycopg.Connection):
        return raw.pgconn.transaction_status in _IN_TRANSACTION
    return raw is not None and bool(getattr(raw, "in_transaction", not database.autocommit))


def in_raw_transaction(database: Any) -> bool:
    """Whether a transaction is open that `atomic` did not begin."""
    if database.in_atomic_block or database.connection is None or not database.settings_dict["AUTOCOMMIT"]:
        return False
    return not database.autocommit or _is_busy(database)


@receiver(connection_created)
def _note_opened(connection: Any, **_: Any) -> None:
    """`asyncio.to_thread` passes the context on, so the connections that its threads open are known."""
    if (opened := _OPENED.get()) is not None:
        opened[connection] = threading.current_thread()


def _others(default: Any) -> list[Any]:
    """This thread's connections to the project's other databases."""
    return [database for database in connections.all(initialized_only=True) if database is not default]


class LentConnections:
    """This thread's connections while users' code has them. Call `take_back` when that code has ended."""

    def __init__(self) -> None:
        self._default = default = connections[DEFAULT_DB_ALIAS]
        self._has_others, self._session_changed = len(connections.settings) > 1, False
        self._depths = {default.alias: compat.transaction_depth(default)}
        for database in _others(default) if self._has_others else ():
            self._depths[database.alias] = compat.transaction_depth(database)
        # First in the list, since Django's own context manager removes the last.
        self._default.execute_wrappers.insert(0, self._notice)
        self._in_threads: dict[Any, threading.Thread] = {}
        self._outer = _OPENED.set(self._in_threads)

    def _notice(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        self._session_changed |= not isinstance(sql, str) or bool(_SETS_SESSION.search(sql))
        return execute(sql, *arguments)

    def take_back(self, who: object) -> Misuse | None:
        """Undo what the code has left behind. Returns the error for `who`, if that was a transaction."""
        self._default.execute_wrappers.remove(self._notice)
        left_open = [self._roll_back(default := connections[DEFAULT_DB_ALIAS])]
        if self._has_others:
            left_open += map(self._roll_back, _others(default))
        _OPENED.reset(self._outer)
        for database, thread in list(self._in_threads.items()):
            if not thread.is_alive():
                with compat.shared_connection(database):
                    left_open.append(_is_busy(database))
                    _discard(database)
        if self._session_changed and not self._default.in_atomic_block:
            _discard(self._default)
        if not any(left_open):
            return None
        return Misuse(
            f"{who} left a database transaction open, so Bide rolled it back. "
            "Use `with transaction.atomic():` in a step."
        )

    def _roll_back(self, database: Any) -> bool:
        atomic = compat.roll_back_to_depth(database, self._depths.get(database.alias, 0))
        if raw := in_raw_transaction(database):
            _discard(database)
        return atomic or raw


def _discard(database: Any) -> None:
    if database.connection is not None:
        database.connection.close()  # or a pool would take it back as it is
    database.close()


class AbandonedConnections:
    """The connections of a thread whose call may time out. Make it in that thread."""

    def __init__(self) -> None:
        self._databases = connections.all()
        self._lock, self._closed = threading.Lock(), False
        self._busy_at = dict.fromkeys(connections, 0)  # at how many looks in a row

    def cut_off(self, *, gently: bool) -> AbstractContextManager[None]:
        """Cut the connections now, and any that the thread opens while the block runs.

        `gently` is for a call that may yet do something that must not be lost. Its query or transaction gets
        a lease's time to end, and its next one gets a new connection.
        """

        def look_again() -> bool:  # a cancel can take time, and the thread that calls this has none
            if any(database.connection is not None for database in self._databases):
                threading.Thread(target=self._look, args=(gently,), daemon=True).start()
            return not self._closed

        self._look(gently)
        return heartbeat.every(conf().lease.total_seconds() / 3, look_again)

    def _look(self, gently: bool) -> None:
        with self._lock:
            for database in () if self._closed else self._databases:
                busy = _is_busy(database)
                self._busy_at[database.alias] = self._busy_at[database.alias] + 1 if busy else 0
                if gently and 0 < self._busy_at[database.alias] <= 3:
                    continue
                if isinstance(raw := database.connection, psycopg.Connection):
                    _cut(raw, cancel=busy)
                    if gently:
                        compat.check_before_next_query(database)

    def close(self) -> None:
        """Call it in the thread, when its call has ended."""
        with self._lock:
            self._closed = True
        connections.close_all()


def _cut(raw: psycopg.Connection[Any], *, cancel: bool) -> None:
    """End a connection that another thread may be using, which `close` would not survive."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(raw.fileno())) as line:
        if cancel:  # PostgreSQL does not notice a closed socket while it works or waits for a lock
            line.shutdown(socket.SHUT_WR)  # not both ways yet: psycopg cancels nothing on a broken connection
            with suppress(psycopg.Error):
                raw.cancel_safe(timeout=2)
        line.shutdown(socket.SHUT_RDWR)
