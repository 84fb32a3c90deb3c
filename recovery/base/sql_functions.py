"""Installs and calls the PostgreSQL functions of the apps' `.sql` files. Each transition is one round trip.

Functions keep their plans without prepared statements, which a pooler would break. Their names hold a digest
of their source, so during a rolling deploy each release calls its own. `migrate` creates them.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from pydantic_core import to_json

from recovery.base.compat import raw_cursor
from recovery.base.transactions import lock_timeout

# These calls bypass Django's execute wrappers. While a replay refuses writes, its guard is the last here.
guards: list[Callable[[Any], AbstractContextManager[None]]] = []

# A plan made while a table was nearly empty must not scan it once a burst has filled it.
_OPTIONS = "LANGUAGE plpgsql SET enable_seqscan = off SET jit = off"
# A statement over a few rows that come as an argument is planned once, and joins them by index.
_BATCHED = (
    f"{_OPTIONS} SET plan_cache_mode = force_generic_plan SET enable_bitmapscan = off"
    " SET enable_hashjoin = off SET enable_mergejoin = off"
)
# Every release has a function `arm`. Its comment is when that release last ran `migrate`.
_OUTDATED = """
    WITH ours AS (
        SELECT oid, proname, right(proname, 8) AS version FROM pg_proc
        WHERE pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
          AND proname ~ '^bide_[a-z_]+_[0-9a-f]{8}$'
    )
    SELECT oid::regprocedure::text FROM ours WHERE version IN (
        SELECT version FROM ours WHERE proname = 'bide_arm_' || version AND version <> %s
        ORDER BY obj_description(oid, 'pg_proc') DESC NULLS LAST, oid DESC OFFSET 1
    )
"""


@cache
def _source() -> str:
    """Every .sql file of the apps whose config sets `has_sql_functions`."""
    folders = [Path(app.path) for app in apps.get_app_configs() if getattr(app, "has_sql_functions", False)]
    return "\n".join(sorted(file.read_text() for folder in folders for file in folder.rglob("*.sql")))


@cache
def _version() -> str:
    return hashlib.sha256((_source() + _BATCHED).encode()).hexdigest()[:8]


@cache
def full_name(name: str) -> str:
    return f"bide_{name}_{_version()}"


def install() -> None:
    """Create this release's functions. Keep the previous release's for a rollback, and drop older ones."""
    sql = _source().replace("LANGUAGE bounded", _OPTIONS).replace("LANGUAGE batched", _BATCHED)
    with transaction.atomic(), connection.cursor() as cursor:
        if not installed():
            cursor.execute(re.sub(r"@(\w+)", lambda match: full_name(match[1]), sql))
        # The time goes in a comment because a comment survives a dump, and the order of OIDs does not.
        cursor.execute("SELECT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')")
        cursor.execute(f"COMMENT ON FUNCTION {full_name('arm')} IS %s", cursor.fetchone())
        cursor.execute(_OUTDATED, [_version()])
        for (signature,) in cursor.fetchall():
            cursor.execute(f"DROP FUNCTION IF EXISTS {signature}")


def installed() -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regproc(%s) IS NOT NULL", [full_name("arm")])
        return bool(cursor.fetchone()[0])


def as_json(rows: object) -> str:
    """An argument of the type `json`. It may hold UUIDs and times."""
    return to_json(rows, fallback=str).decode()


def call(name: str, *arguments: Any) -> list[tuple[Any, ...]]:
    """Call one of the functions, in the current transaction and under its lock timeout if there is one."""
    database = connections[DEFAULT_DB_ALIAS]
    return call_on(database, None if database.in_atomic_block else lock_timeout(), name, *arguments)


def call_on(database: Any, timeout: str | None, name: str, *arguments: Any) -> list[tuple[Any, ...]]:
    """As `call`, on this connection and with this lock timeout."""
    with raw_cursor(database) as cursor, guards[-1](cursor.connection) if guards else nullcontext():
        return cursor.execute(_select(name, len(arguments), timeout), arguments).fetchall()


@cache
def _select(name: str, count: int, timeout: str | None) -> bytes:
    # PostgreSQL checks a condition that names no column once, before it calls the function.
    first = f" WHERE (SELECT set_config('lock_timeout', '{timeout}', true)) <> ''" if timeout else ""
    return f"SELECT * FROM {full_name(name)}({', '.join(f'${n + 1}' for n in range(count))}){first}".encode()
