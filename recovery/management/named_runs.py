"""Finding the run that a command names."""

from recovery.errors import Invalid, NotFound
from recovery.models import Run, Workspace
from recovery.runs.search import named
from recovery.values import checked_text


def searched_workspaces(workspace: str | None) -> list[str]:
    """The workspaces to search. All are named if none is given, since the indexes begin with one."""
    return [checked_text(workspace, "workspace")] if workspace else Workspace.names()


def find_run(id_or_key: str, workspace: str | None) -> Run:
    found = list(Run.objects.filter(named(id_or_key), workspace__in=searched_workspaces(workspace))[:2])
    if not found:
        raise NotFound(f"No run has the id or key {id_or_key!r}. If it has been pruned, its history is gone.")
    if found[1:]:
        raise Invalid("run", "several runs have this key: add --workspace, or give the id")
    return found[0]
