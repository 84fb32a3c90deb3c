"""Giving every chunk of the next edition a vector. Text that the workspace has embedded is not sent again."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet

from sync.conf import conf
from sync.failures import ProviderFailed, Unfinished
from sync.index import provider, spaces
from sync.index.slices import Slice
from sync.models import Chunk, Embedding, Phase, Repository, Space

_BUSY_PAUSE = timedelta(minutes=1)  # rate limits are counted by the minute

_COPY = """
    INSERT INTO bide_embedding (repository_id, space_id, digest, vector)
    SELECT DISTINCT ON (digest) %(repository)s, e.space_id, digest, vector
    FROM bide_embedding e JOIN bide_repository r ON r.id = e.repository_id
    WHERE digest = ANY(%(digests)s) AND e.space_id = %(space)s AND r.workspace_id = %(workspace)s
    ON CONFLICT DO NOTHING RETURNING digest
"""


def embed_missing(work: Slice) -> Space | None:
    """Embed the chunks that have no vector. Returns the space that now covers them all, if any."""
    repository = work.repository
    space = spaces.current_space()
    if not spaces.model_name():
        return None if repository.target_rev else repository.space
    ids = list(_missing(repository, space).order_by("digest").distinct("digest").values_list("id", flat=True))
    if ids:
        work.begin(Phase.EMBEDDING, len(ids))
    answered = False
    for texts in _batches(ids):
        work.before_batch()
        size = len(texts)
        if space:
            work.save(partial(_copy_known, repository, space, texts))
        try:
            vectors = (
                provider.embed(list(texts.values()), space.dimensions if space else None) if texts else []
            )
        except ProviderFailed as failure:
            if failure.busy and answered:  # it works, and this sync has only used up its allowance
                raise Unfinished(failure.retry_after or _BUSY_PAUSE) from None
            raise
        answered = answered or bool(vectors)
        space = space or spaces.open_space(len(vectors[0]))
        rows = [
            Embedding(repository_id=repository.id, space=space, digest=digest, vector=vector)
            for digest, vector in zip(texts, vectors, strict=True)
        ]
        work.save_batch(partial(Embedding.objects.bulk_create, rows), size)
    return space


def _missing(repository: Repository, space: Space | None) -> QuerySet[Chunk]:
    chunks = Chunk.objects.filter(file__repository_id=repository.id, file__removed_in=None)
    if space is None:
        return chunks
    if repository.space_id == space.id:
        chunks = chunks.filter(file__added_in__gt=repository.edition)
    own = Embedding.objects.filter(repository_id=repository.id, space=space, digest=OuterRef("digest"))
    return chunks.filter(~Exists(own))


def _batches(ids: list[int]) -> Iterator[dict[UUID, str]]:
    size = conf().embeddings_batch
    for start in range(0, len(ids), size):
        yield dict(Chunk.objects.filter(id__in=ids[start : start + size]).values_list("digest", "text"))


def _copy_known(repository: Repository, space: Space, texts: dict[UUID, str]) -> None:
    """Copy vectors that the workspace already has, and remove their entries from `texts`."""
    given: dict[str, Any] = {
        "repository": repository.id,
        "workspace": repository.workspace_id,
        "space": space.id,
    }
    with connection.cursor() as cursor:
        cursor.execute(_COPY, given | {"digests": list(texts)})
        for (digest,) in cursor.fetchall():
            del texts[digest]
