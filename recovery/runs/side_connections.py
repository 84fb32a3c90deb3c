"""Connections for Bide's own queries from a step, which must not join its transaction or take one each."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, connections

from recovery.base.compat import outside_event_loop, view_of_connection
from recovery.base.per_process import per_process

T = TypeVar("T")

_CONNECTIONS = 2  # in each process


class TestTransaction:
    """Under `bide.testing`, every thread must see the test's transaction. They take turns in it."""

    __test__ = False

    def __init__(self) -> None:
        self._database = view_of_connection(connections[DEFAULT_DB_ALIAS])
        self.lock = threading.RLock()

    @contextmanager
    def joined(self) -> Iterator[None]:
        own, view = connections[DEFAULT_DB_ALIAS], view_of_connection(self._database)
        view.execute_wrappers[:] = [self._in_turn]
        connections[DEFAULT_DB_ALIAS] = view
        try:
            yield
        finally:
            connections[DEFAULT_DB_ALIAS] = own

    def _in_turn(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        """A savepoint keeps the turn until it is released, since savepoints can only nest."""
        with self.lock:
            if str(sql).startswith("RELEASE SAVEPOINT"):
                self.lock.release()
            result = execute(sql, *arguments)
            if str(sql).startswith("SAVEPOINT"):
                self.lock.acquire()
            return result


@per_process
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_CONNECTIONS, "bide-side")


def _with_a_live_connection(work: Callable[[], T]) -> T:
    connection.close_if_unusable_or_obsolete()
    return work()


def on_the_side(work: Callable[[], T], test: TestTransaction | None) -> Future[T]:
    if test is None:
        return _threads().submit(_with_a_live_connection, work)
    done = Future[T]()
    with outside_event_loop(), test.lock, test.joined():
        done.set_result(work())
    return done
