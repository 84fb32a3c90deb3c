"""A few database connections, shared by many threads that spend their time waiting for the outside.

Such a thread borrows a connection when it first needs one, and gives it back before each outside call.
Django's own pool is not used: after an outage it pauses for up to half a minute before it connects again.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.functional import SimpleLazyObject
from psycopg.pq import TransactionStatus

from recovery.base.compat import shared_connection

_TRUSTED_SECONDS = 1  # a connection that was checked as lately as this is lent without another check
_KEPT_IDLE = 2
_OVERDUE_SECONDS = 1


class _Borrower(threading.local):
    loan: ExitStack | None = None


_borrower = _Borrower()


@dataclass(eq=False)
class _Slot:
    database: Any = None
    taken_at: float = field(default_factory=time.monotonic)

    def is_overdue(self) -> bool:
        """Whether its thread is stuck on something else, such as a dead mount or a project's own channel."""
        raw = self.database and self.database.connection
        is_idle = bool(raw) and raw.info.transaction_status == TransactionStatus.IDLE
        return is_idle and time.monotonic() > self.taken_at + _OVERDUE_SECONDS


class SharedConnections:
    """Lends `size` connections at once. One that is overdue no longer counts, so it holds up nobody."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Condition()
        self._slots: set[_Slot] = set()
        self._idle: list[tuple[Any, float]] = []  # each with when it was last checked
        self._users = 0

    @contextmanager
    def used(self) -> Iterator[None]:
        """Have this thread, which has no connection of its own, borrow one whenever it needs it."""
        with self._lock:
            self._users += 1
        self._borrow_when_needed()
        try:
            yield
        finally:
            if loan := _borrower.loan:
                loan.close()
            del connections[DEFAULT_DB_ALIAS]
            with self._lock:
                self._users -= 1
                is_last = not self._users
            if is_last:
                self.close_idle(keep=_KEPT_IDLE)

    def close_idle(self, keep: int = 0) -> None:
        with self._lock:
            spare = self._idle[: max(len(self._idle) - keep, 0)]
            del self._idle[: len(spare)]
        for database, _ in spare:
            with shared_connection(database):
                database.close()

    def _borrow_when_needed(self) -> None:
        _borrower.loan = None
        placeholder: Any = SimpleLazyObject(self._borrow)
        connections[DEFAULT_DB_ALIAS] = placeholder

    def _borrow(self) -> Any:
        with ExitStack() as loan:
            loan.callback(self._borrow_when_needed)
            slot = loan.enter_context(self._slot())
            slot.database = connections[DEFAULT_DB_ALIAS] = loan.enter_context(self._lent())
            _borrower.loan = loan.pop_all()
        return slot.database

    @contextmanager
    def _slot(self) -> Iterator[_Slot]:
        with self._lock:
            while len(self._slots) >= self._size:
                if not self._lock.wait(_OVERDUE_SECONDS):
                    self._slots = {slot for slot in self._slots if not slot.is_overdue()}
            self._slots.add(slot := _Slot())
        try:
            yield slot
        finally:
            with self._lock:
                self._slots.discard(slot)
                self._lock.notify()

    @contextmanager
    def _lent(self) -> Iterator[Any]:
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        database, checked_at = idle or (connections.create_connection(DEFAULT_DB_ALIAS), 0)
        with shared_connection(database):
            if time.monotonic() > checked_at + _TRUSTED_SECONDS:
                database.close_if_unusable_or_obsolete()  # as between two of Celery's tasks
                checked_at = time.monotonic()
            yield database
            if database.in_atomic_block or (database.connection and not database.get_autocommit()):
                database.close()  # a channel left a transaction open, which the next thread must not join
                return
        with self._lock:
            self._idle.append((database, checked_at))


def release_connection() -> None:
    """Give back a borrowed connection, before waiting for the outside. A thread's own is left alone."""
    if _borrower.loan and not connections[DEFAULT_DB_ALIAS].in_atomic_block:
        _borrower.loan.close()
