"""Refusing every write through Django's connections, without keeping a transaction open.

Each statement gets a read-only transaction of its own. So no lock is held while somebody sits at a debugger's
prompt, and no setting stays on a session that a pooler will give to somebody else.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from django.db import connections
from django.db.backends.signals import connection_created
from psycopg.errors import ReadOnlySqlTransaction

from recovery.base import sql_functions
from recovery.base.redis_client import redis_state
from recovery.errors import Misuse

_SAVEPOINT = re.compile(r'(RELEASE |ROLLBACK TO )?SAVEPOINT ["`\w]+')
_SELECT = re.compile(r"[\s(]*SELECT\b", re.IGNORECASE)


@contextmanager
def read_only(refused: Callable[[], object] = lambda: None) -> Iterator[None]:
    """For this thread's connections, and any that is opened meanwhile. `refused` is called at each write."""
    guarded: list[Any] = []

    def refuse() -> NoReturn:
        refused()
        raise Misuse("A replay changes nothing, so it has refused this write to the database.") from None

    @contextmanager
    def statement(raw: Any) -> Iterator[None]:
        try:
            with raw.transaction():
                raw.execute("SET TRANSACTION READ ONLY")
                yield
        except Exception as error:
            if any(isinstance(one, ReadOnlySqlTransaction) for one in (error, error.__cause__)):
                refuse()
            raise

    def guard(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        database = context["connection"]
        if _SAVEPOINT.fullmatch(str(sql)):
            return execute(sql, params, many, context)
        if database.vendor == "postgresql":
            with statement(database.connection):
                return execute(sql, params, many, context)
        return execute(sql, params, many, context) if _SELECT.match(str(sql)) else refuse()

    def watch(connection: Any, **_: Any) -> None:
        if guard not in connection.execute_wrappers:
            # First in the list, since Django's own context manager removes the last.
            connection.execute_wrappers.insert(0, guard)
            guarded.append(connection)

    for database in connections.all():
        watch(database)
    connection_created.connect(watch)
    sql_functions.guards.append(statement)
    was_muted, redis_state.muted = redis_state.muted, True
    try:
        yield
    finally:
        redis_state.muted = was_muted
        sql_functions.guards.remove(statement)
        connection_created.disconnect(watch)
        for database in guarded:
            database.execute_wrappers.remove(guard)
