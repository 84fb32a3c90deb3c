"""The kind of wait behind `bide.indexed`, and why a revision has not been indexed."""

from collections.abc import Iterator, Sequence

from recovery.models import Call
from recovery.runs.extension import Aftermath, Cause, Link, Reader, WaitKind, stalled
from sync import status
from sync.models import IndexWait, Repository, Status
from sync.schedule import waits as index_waits
from sync.schedule.deadlines import DUE


def _causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    opened = {wait.id: wait.created_at for wait in waits}
    rows = list(IndexWait.objects.filter(wait__in=opened, released=False).order_by("wait_id"))
    repositories = Repository.objects.select_related("episode").in_bulk({row.repository_id for row in rows})
    rows = [row for row in rows if row.repository_id in repositories]
    yield from stalled(DUE.name, {str(row.repository_id): row.wait_id for row in rows}, reader)
    for row in rows:
        repository = repositories[row.repository_id]
        about = f"The repository “{repository}”{status.sentence(repository).removeprefix('It')}"
        if repository.status == Status.DISABLED:
            code, way_out = "repository_disabled", "An admin can enable it."
        elif repository.consecutive_failures:
            about = f"The repository “{repository}” fails to sync. {_failure(repository)}"
            code, way_out = "repository_failing", "Mend that, then press Sync now."
        elif repository.status != Status.OK:
            code, way_out = "repository_syncing", "The run goes on once a sync has the revision."
        elif repository.synced_at and repository.synced_at > opened[row.wait_id]:
            branch = repository.branch or repository.tracked_branch
            about += f" Its last sync found no commit {row.revision[:12]} on the branch {branch}."
            code, way_out = "revision_missing", "Push or merge the commit to that branch, or cancel the run."
        else:
            code, way_out = "sync_not_due", "Press Sync now to have it sooner."
        yield Cause(code, about, way_out, Link(repository.name, repository), row.wait_id)


def _failure(repository: Repository) -> str:
    """Why a repository fails. During a new attempt its status sentence is only about that attempt."""
    said = status.sentence(repository)
    return f"{repository.stop_reason} {said}".strip() if repository.phase else said


INDEX = WaitKind(
    index_waits.KIND, abandoned=index_waits.forget, aftermath=lambda wait_id: Aftermath(), causes=_causes
)
