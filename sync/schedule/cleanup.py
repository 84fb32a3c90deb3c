"""Deleting index rows that no edition needs, or that a deleted repository left, in batches."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from recovery.deadlines.arm import arm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.models import DEFAULT_WORKSPACE, Queue
from sync.git.mirror import delete_mirror
from sync.index.spaces import current_space
from sync.models import Chunk, Commit, Embedding, File, Repository, Space
from sync.schedule.locks import lock_row

_FILES = 200
_ROWS = 2000


@deadline("sync.tidy", Queue.IO)
def CLEANUP(key: str) -> FollowUp | None:
    # Locked, so that no sync adds a chunk whose vector is being removed as unused.
    repository = lock_row(key)
    if _remove_unused(repository) if repository else _purge(key):
        arm(CLEANUP, key, workspace=repository.workspace_id if repository else DEFAULT_WORKSPACE)
        return None
    return None if repository else lambda: delete_mirror(key)


def _delete_some(rows: QuerySet[Any]) -> bool:
    """Delete one batch of the rows. Returns whether there may be more."""
    deleted, _ = rows.model.objects.filter(id__in=list(rows.values_list("id", flat=True)[:_ROWS])).delete()
    return bool(deleted == _ROWS)


def _purge(repository_id: str) -> bool:
    tables: list[Any] = [Embedding, Chunk, File, Commit]
    return any(_delete_some(table.objects.filter(repository_id=repository_id)) for table in tables)


def _remove_unused(repository: Repository) -> bool:
    # A sync under way may yet want these vectors, for text that has moved. Cleanup follows its success.
    if repository.target_rev:
        return False
    # Those of the configured model are kept too: they are the progress of a re-embedding that failed.
    kept = [space.id for space in (repository.space, current_space()) if space]
    others = list(Space.objects.exclude(id__in=kept))
    return (
        _remove_files(repository)
        or _delete_some(Commit.objects.filter(repository=repository, edition__lt=repository.history_from))
        or _delete_some(Embedding.objects.filter(repository=repository, space__in=others))
    )


def _remove_files(repository: Repository) -> bool:
    old = File.objects.filter(repository=repository, removed_in__lte=repository.edition)
    files = list(old.values_list("id", flat=True)[:_FILES])
    chunks = dict(Chunk.objects.filter(file_id__in=files).values_list("id", "digest")[:_ROWS])
    Chunk.objects.filter(id__in=chunks).delete()
    used = Chunk.objects.filter(repository=repository, digest=OuterRef("digest"))
    Embedding.objects.filter(~Exists(used), repository=repository, digest__in=chunks.values()).delete()
    if len(chunks) < _ROWS:
        File.objects.filter(id__in=files).delete()
    return len(chunks) == _ROWS or len(files) == _FILES
