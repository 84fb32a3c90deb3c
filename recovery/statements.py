"""The hot transitions, as PostgreSQL functions: one round trip each.

Functions keep their plans without prepared statements, which a pooler would break, and carry their own
lock timeout. Their names hold a digest of their source, so during a rolling deploy each release calls its
own. `migrate` creates them.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connection, connections

from recovery.values import digest

# A plan made while a table was nearly empty must not scan it once a burst has filled it.
_OPTIONS = "LANGUAGE plpgsql SET lock_timeout = '5s' SET enable_seqscan = off SET jit = off"


@cache
def _source() -> str:
    """Every .sql file of the apps whose config sets `has_statements`."""
    folders = [Path(app.path) for app in apps.get_app_configs() if getattr(app, "has_statements", False)]
    return "\n".join(sorted(file.read_text() for folder in folders for file in folder.rglob("*.sql")))


@cache
def full_name(name: str) -> str:
    return f"bide_{name}_{digest(_source() + _OPTIONS)[:8]}"


def install() -> None:
    sql = _source().replace("LANGUAGE bounded", _OPTIONS)
    with connection.cursor() as cursor:
        cursor.execute(re.sub(r"@(\w+)", lambda match: full_name(match[1]), sql))


def installed() -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regproc(%s) IS NOT NULL", [full_name("arm")])
        return bool(cursor.fetchone()[0])


def call(name: str, *arguments: Any) -> list[tuple[Any, ...]]:
    """On Django's connection and in its transaction, but past its cursor, which quotes values in Python."""
    database = connections[DEFAULT_DB_ALIAS]
    database.close_if_health_check_failed()
    database.ensure_connection()
    database.validate_no_broken_transaction()
    with database.wrap_database_errors, psycopg.RawCursor(database.connection) as cursor:
        return cursor.execute(_select(name, len(arguments)), arguments).fetchall()


@cache
def _select(name: str, count: int) -> bytes:
    return f"SELECT * FROM {full_name(name)}({', '.join(f'${n + 1}' for n in range(count))})".encode()
