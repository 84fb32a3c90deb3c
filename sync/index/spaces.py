"""The embedding model's vector space and pgvector index. The tables are the same without pgvector."""

import structlog
from django.db import DatabaseError, connection, transaction

from recovery.base.transactions import transition
from recovery.errors import redact
from sync.conf import conf
from sync.models import Space

log = structlog.get_logger(__name__)

# The first version that keeps scanning an index until a filter is satisfied.
_PGVECTOR = "SELECT FROM pg_available_extensions WHERE name = 'vector' AND {} !~ '^0[.][0-7][.]'"


def model_name() -> str:
    settings = conf()
    size = f" ({settings.embeddings_dimensions})" if settings.embeddings_dimensions else ""
    return settings.embeddings_model and settings.embeddings_model + size


def current_space() -> Space | None:
    """The configured model's space. None with no provider, and until the model has first answered."""
    return Space.objects.filter(model=model_name(), retired=False).first() if model_name() else None


@transition
def open_space(dimensions: int) -> Space:
    space, new = Space.objects.get_or_create(
        model=model_name(), retired=False, defaults={"dimensions": dimensions}
    )
    if new:
        _build_index(space)
    return space


def vector_type(space: Space) -> str | None:
    """The widest type that pgvector can index at this size."""
    name = "vector" if space.dimensions <= 2000 else "halfvec" if space.dimensions <= 4000 else None
    return name and f"{name}({space.dimensions})"


def _index_name(space: Space) -> str:
    return f"bide_embedding_space_{space.id}"


def is_indexed(space: Space) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [_index_name(space)])
        return bool(cursor.fetchone()[0])


def use_pgvector() -> None:
    """Enable pgvector if it is available. Runs after each `migrate`, so it can be added at any time."""
    _execute_if(_PGVECTOR.format("default_version"), "CREATE EXTENSION IF NOT EXISTS vector")
    for space in Space.objects.filter(retired=False):
        _build_index(space)


def _build_index(space: Space) -> None:
    if (kind := vector_type(space)) and not is_indexed(space):
        _execute_if(
            _PGVECTOR.format("installed_version"),
            f"CREATE INDEX {_index_name(space)} ON bide_embedding "
            f"USING hnsw ((vector::{kind}) {kind.partition('(')[0]}_ip_ops) WHERE space_id = {space.id}",
        )


def _execute_if(condition: str, statement: str) -> None:
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(condition)
            if cursor.rowcount:
                cursor.execute(statement)
    except DatabaseError as error:  # the extension needs a superuser, and the index the table's owner
        log.warning("pgvector is not used, so vectors are scanned exactly", error=redact(error))
