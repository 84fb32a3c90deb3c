"""`bide.indexed` and `bide.search`. `search` also works outside a flow."""

from datetime import datetime
from uuid import UUID

from recovery.base.durations import Duration
from recovery.base.transactions import persistently
from recovery.runs.extension import awaitable, current_workspace, step, timeout_at, wait_for
from recovery.values import checked_text
from sync.hits import Hit
from sync.index.search import search_workspace
from sync.index_waits import INDEX
from sync.schedule.waits import open_wait, parse_revision


def _name(repo: str | UUID) -> str:
    return checked_text(str(repo) if isinstance(repo, UUID) else repo, "repo")


@awaitable
def indexed(
    repo: str | UUID,
    revision: str | None = None,
    timeout: Duration | datetime | None = None,
    *,
    name: str = "indexed",
) -> str:
    """Park until the index holds this commit or a descendant, or with no revision until the first sync.

    Returns the revision that is indexed. Raises `TimedOut`, or `Gone` if the repository is deleted.
    """
    repository, wanted = _name(repo), parse_revision(revision)
    reached: str = wait_for(
        INDEX,
        name,
        {"repo": repository, "revision": wanted},
        summary=f"the repository “{repository}” to be indexed" + (f" at {wanted[:12]}" if wanted else ""),
        due_at=timeout_at(timeout),
        opened=lambda lease, wait: open_wait(lease.workspace, wait.id, repository, wanted),
    )
    return reached


@awaitable
def search(
    query: str, *, repo: str | UUID | None = None, limit: int = 10, workspace: str | None = None
) -> list[Hit]:
    """Search the index, best passages first. In a flow it is a step, so a replay sees the same hits."""
    return _search(query, None if repo is None else _name(repo), limit, current_workspace(workspace))


@step(name="search")
def _search(query: str, repo: str | None, limit: int, workspace: str) -> list[Hit]:
    # Not `retries`, which would also repeat a search of a repository that does not exist.
    return persistently(lambda: search_workspace(workspace, query, repository=repo, limit=limit)).items
