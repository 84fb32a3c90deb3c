"""Runs that wait for a revision. A finished sync reaches each by its own deadline, so it locks no run."""

import re
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat

from recovery.auth.feature_gates import Gate
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import deadline
from recovery.errors import Forbidden, Gone, Invalid, NotFound
from recovery.models import CallState
from recovery.runs.extension import answer_wait, fail_wait, lock_wait
from recovery.values import JSON, checked_text
from sync.models import Commit, IndexWait, Repository
from sync.schedule.locks import lock_row

KIND = "index"  # declared in `sync.index_waits`
_PAGE = 100


def forget(wait_id: UUID, state: CallState) -> None:
    IndexWait.objects.filter(wait_id=wait_id).delete()


def parse_revision(given: str | None) -> str:
    revision = "" if given is None else checked_text(given, "revision").strip().lower()
    if given is not None and not re.fullmatch(r"[0-9a-f]{7,64}", revision):
        raise Invalid(
            "revision", "give a commit's id, or at least its first 7 characters, not a branch or tag"
        )
    return revision


def _history(repository: Repository) -> QuerySet[Commit]:
    return Commit.objects.filter(
        repository=repository, edition__range=(repository.history_from, repository.edition)
    )


def open_wait(workspace: str, wait_id: UUID, name: str, revision: str) -> str | None:
    """Register an index wait. Returns its result as JSON text instead, if it is already satisfied."""
    if not Gate.KNOWLEDGE_LIFECYCLE_WAITS.is_on:
        raise Forbidden("bide.indexed() is switched off. Turn on the gate “Knowledge lifecycle waits”.")
    # Locked, so a sync finishes either before this look, or after the row that its fan-out will find.
    repository = lock_row(Repository.objects.named(workspace, name).id)
    if repository is None:
        raise NotFound(f"The repository {name!r} has just been deleted.")
    if repository.synced_at and (
        not revision or _history(repository).filter(sha__startswith=revision).exists()
    ):
        return JSON.encode(repository.last_ingested_rev, "result")
    IndexWait.objects.create(wait_id=wait_id, repository=repository, revision=revision)
    return None


@deadline("sync.fan_out")
def FAN_OUT(key: str) -> None:
    repository = Repository.objects.filter(id=key).first()
    waits = IndexWait.objects.filter(repository_id=key, released=False)
    if repository:
        # A range, which the index can serve where a prefix from another column could not.
        has_prefix = Q(sha__gte=OuterRef("revision"), sha__lt=Concat(OuterRef("revision"), Value("g")))
        waits = waits.filter(Q(revision="") | Exists(_history(repository).filter(has_prefix)))
    page = dict(waits.values_list("wait_id", "wait__workspace_id")[:_PAGE])
    reached = repository.last_ingested_rev if repository else None
    waits.filter(wait_id__in=page).update(released=True, reached=reached)
    for wait_id, workspace in page.items():
        arm(RELEASE, wait_id, workspace=workspace)
    if len(page) == _PAGE:
        arm(FAN_OUT, key, workspace=workspace)


@deadline("sync.release")
def RELEASE(key: str) -> None:
    wait = lock_wait(key)
    row = IndexWait.objects.filter(wait_id=UUID(key), released=True).first()
    if wait is None or row is None:
        return
    row.delete()
    if row.reached is None:
        fail_wait(wait.id, Gone("The repository was deleted before the revision was indexed."))
    else:
        answer_wait(wait, JSON.encode(row.reached, "result"), sender="sync")
