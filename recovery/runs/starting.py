"""Starting a run, and the handle on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.db import connection

from recovery import hints
from recovery.durations import Duration, parse_duration
from recovery.errors import Conflict, Invalid, Misuse, TimedOut
from recovery.models import Run
from recovery.models.runs import FINISHED, Status
from recovery.runs import hot
from recovery.runs.context import in_flow
from recovery.runs.definitions import FLOWS, Flow, find_flow
from recovery.runs.endings import failure_of
from recovery.values import JSON, checked_text

T = TypeVar("T")


@dataclass(frozen=True)
class RunHandle(Generic[T]):
    """`created` is False if the key already had a run."""

    id: UUID
    created: bool = field(default=False, compare=False)

    @property
    def status(self) -> str:
        if in_flow():
            raise Misuse("A flow cannot watch another run. Use bide.child() to wait for one.")
        return Run.objects.values_list("status", flat=True).get(id=self.id)

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the run to finish. Raises `RunFailed`, or `TimedOut` while it goes on."""
        seconds = None if timeout is None else parse_duration(timeout, "timeout").total_seconds()
        if connection.in_atomic_block and self.status not in FINISHED:
            raise Misuse("A run's result cannot be awaited inside a transaction. Commit first.")
        if not hints.wait_until(lambda: self.status in FINISHED, self.id, seconds):
            raise TimedOut(f"The run {self.id} is still {self.status}.")
        run = Run.objects.defer("input").get(id=self.id)
        if run.status != Status.SUCCEEDED:
            raise failure_of(run)
        result: T = (FLOWS[run.flow].result if run.flow in FLOWS else JSON).decode(run.result, "result")
        return result


def start_run(
    flow: Flow[..., T] | str,
    input: Mapping[str, Any] | None,
    *,
    workspace: str,
    key: str | None = None,
    started_by: Any = None,
    parent_call_id: UUID | None = None,
) -> RunHandle[T]:
    """One statement, so it joins the caller's transaction if there is one. `started_by` is a user's id."""
    found = find_flow(flow)
    if key is not None:
        checked_text(key, "key")
    checked_text(workspace, "workspace")
    started = hot.start_run(workspace, found.name, key, found.encode_input(input), parent_call_id, started_by)
    if started is None:
        raise Invalid("workspace", f"there is no workspace named {workspace!r}")
    run_id, its_flow, created = started
    if its_flow != found.name:
        raise Conflict(f"This key already belongs to a run of {its_flow}.", run_id=run_id)
    return RunHandle(run_id, created)
