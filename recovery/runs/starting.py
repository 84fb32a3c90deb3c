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
from recovery.runs.definitions import FLOWS, Flow, checked_priority, find_flow
from recovery.runs.endings import failure_of
from recovery.runs.signals import RESERVED
from recovery.values import JSON, checked_text

T = TypeVar("T")

MAX_LABELS = 50


@dataclass(frozen=True)
class RunHandle(Generic[T]):
    """`created` is False if the key already had a run."""

    id: UUID
    created: bool = field(default=False, compare=False)

    @property
    def status(self) -> str:
        if in_flow():
            raise Misuse("A flow cannot watch another run. Use bide.child() to wait for one.")
        return self._latest().status

    def _latest(self) -> Run:
        """A run that started over is followed to its successor."""
        runs = Run.objects.only("status", "source_id", "origin")
        run = runs.get(id=self.id)
        while run.status == Status.SUCCEEDED and (latest := run.latest_id) != run.id:
            run = runs.get(id=latest)
        return run

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the run to finish. Raises `RunFailed`, or `TimedOut` while it goes on."""
        seconds = None if timeout is None else parse_duration(timeout, "timeout").total_seconds()
        if connection.in_atomic_block and self.status not in FINISHED:
            raise Misuse("A run's result cannot be awaited inside a transaction. Commit first.")
        if not hints.wait_until(lambda: self.status in FINISHED, self._latest().id, seconds):
            raise TimedOut(f"The run {self.id} is still {self.status}.")
        run = Run.objects.defer("input").get(id=self._latest().id)
        if run.status != Status.SUCCEEDED:
            raise failure_of(run)
        result: T = (FLOWS[run.flow].result if run.flow in FLOWS else JSON).decode(run.result, "result")
        return result


def checked_labels(labels: Any) -> dict[str, str] | None:
    if not isinstance(labels, Mapping | None) or len(labels or {}) > MAX_LABELS:
        raise Invalid("labels", f"give at most {MAX_LABELS} names, each with a text")
    return {
        checked_text(name, "labels"): checked_text(
            str(text) if isinstance(text, int) else text, f"labels.{name}"
        )
        for name, text in (labels or {}).items()
    } or None


def start_run(
    flow: Flow[..., T] | str,
    input: Mapping[str, Any] | None,
    *,
    workspace: str,
    key: str | None = None,
    started_by: Any = None,
    parent_call_id: UUID | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
) -> RunHandle[T]:
    """One statement, so it joins the caller's transaction if there is one. `started_by` is a user's id."""
    found = find_flow(flow)
    if key is not None and checked_text(key, "key").startswith(RESERVED) and not found.internal:
        raise Invalid("key", f"those that begin with {RESERVED} are Bide's own")
    checked_text(workspace, "workspace")
    new = hot.NewRun(
        workspace_id=workspace,
        flow=found.name,
        input=found.encode_input(input),
        key=key,
        labels=checked_labels(labels),
        priority=found.priority if priority is None else checked_priority(priority),
        started_by_id=started_by,
        parent_call_id=parent_call_id,
    )
    started = hot.start_run(new)
    if started is None:
        raise Invalid("workspace", f"there is no workspace named {workspace!r}")
    run_id, its_flow, created = started
    if its_flow != found.name:
        raise Conflict(f"This key already belongs to a run of {its_flow}.", run_id=run_id)
    return RunHandle(run_id, created)
