"""Whether a process can work: the probes for a load balancer, and what a worker checks as it starts."""

from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader
from django.http import HttpRequest, JsonResponse

from recovery.base import sql_functions
from recovery.base.own_apps import own_labels
from recovery.observability.outages import READ_ONLY, RETRY_SECONDS

BEHIND = "The database is behind this release. Run `bide migrate`."


class _Cache:
    migrated = False  # reading the migrations is slow, and a database does not go back


def is_migrated() -> bool:
    """A database that is ahead passes, as it is for the old processes of a rolling deploy."""
    if not sql_functions.installed():
        return False
    if not _Cache.migrated:
        loader = MigrationLoader(connection)
        latest = [node for node in loader.graph.leaf_nodes() if node[0] in own_labels()]
        _Cache.migrated = all(node in loader.applied_migrations for node in latest)
    return _Cache.migrated


def is_read_only() -> bool:
    """True of a replica, and of a primary that has been fenced."""
    with connection.cursor() as cursor:
        cursor.execute("SHOW transaction_read_only")
        return bool(cursor.fetchone() == ("on",))


def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


def readyz(request: HttpRequest) -> JsonResponse:
    """Redis is not asked: without it, work is still accepted and kept."""
    try:
        trouble = READ_ONLY if is_read_only() else "" if is_migrated() else BEHIND
    except Error:
        trouble = "PostgreSQL does not answer."
    if trouble:
        return JsonResponse({"status": trouble}, status=503, headers={"Retry-After": str(RETRY_SECONDS)})
    return JsonResponse({"status": "ok"})
