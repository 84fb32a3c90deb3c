"""The Python side of runs.sql: one function for each of a run's hot transitions."""

import json
import os
import socket
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.utils import timezone

from recovery import statements
from recovery.claims import Claim
from recovery.conf import conf
from recovery.deadlines.arming import Plan, arm
from recovery.deadlines.kinds import Kind, deadline
from recovery.ids import new_id
from recovery.models import Queue, Run
from recovery.models.runs import CallState, Closure, Status, call_label
from recovery.runs import versions

# "lost": the lease is no longer this worker's. "changed": the history has moved on, so replay it.
Written = Literal["saved", "lost", "changed"]

_HOST = socket.gethostname()[:200]


@deadline("run.wake", Queue.RUNS)
def WAKE(key: str) -> None:
    """Reached only when the shortcut, which activates the run, did not take it."""
    run = lock_run(key)
    if run and run.status == Status.QUEUED:
        arm(WAKE, key, workspace=run.workspace_id)


def lock_run(run_id: UUID | str) -> Run | None:
    return Run.objects.select_for_update(no_key=True).defer("input", "result").filter(id=run_id).first()


@dataclass(frozen=True)
class Lease:
    """A run as the worker that holds it sees it."""

    claim: Claim
    flow: str
    input: str
    parent_call_id: UUID | None
    revision: int
    first: bool

    @property
    def run_id(self) -> UUID:
        run_id: UUID = self.claim.key
        return run_id

    @property
    def workspace(self) -> str:
        return self.claim.workspace


@dataclass(eq=False)
class Record:
    """A recorded call as replay sees it. Its state is None until it is first saved."""

    id: UUID
    branch: str
    name: str
    count: int
    kind: str
    digest: str
    state: str | None = None
    result: str = "null"
    error: str = ""
    attempts: int = 0
    stop_reason: str = ""
    settled_at: datetime | None = None
    summary: str = ""
    correlation: str | None = None
    due_at: datetime | None = None
    created_at: datetime | None = None

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


class Settled(NamedTuple):
    run_id: UUID
    kind: str
    state: CallState


def start_run(
    workspace: str, flow: str, key: str | None, input: str, parent_call_id: UUID | None, started_by: Any
) -> tuple[UUID, str, bool] | None:
    """The run's id and flow, and whether it is new. None if there is no such workspace."""
    run_id, plan = new_id(), Plan.of(WAKE)
    arguments = (run_id, workspace, flow, key, input, parent_call_id, started_by, timezone.now())
    for found, found_flow in statements.call("start_run", *arguments, plan.as_json()):
        if found == run_id:
            plan.enqueue_on_commit(run_id)
        return found, found_flow, found == run_id
    return None


def claim_run(run_id: UUID, token: str, expiry: Kind) -> Lease | None:
    now, lasts, lease_id = timezone.now(), conf().lease, new_id()
    plan = Plan.of(expiry, now + lasts, lazy=True)
    arguments = (run_id, token, lease_id, now, now + lasts, f"{_HOST}:{os.getpid()}", *versions.current())
    for workspace, flow, input, parent, revision, attempts in statements.call(
        "claim_run", *arguments, plan.as_json()
    ):
        return Lease(Claim(run_id, lease_id, workspace, lasts), flow, input, parent, revision, attempts == 1)
    return None


def history(lease: Lease) -> tuple[int, list[Record]] | None:
    rows = statements.call("history", lease.run_id, lease.claim.attempt_id)
    return (rows[0][0], [Record(*row[1:]) for row in rows if row[1]]) if rows else None


def save_call(lease: Lease, record: Record, due: Plan | None) -> Written:
    columns = json.dumps({**vars(record), "result": None}, default=str)
    arguments = (lease.run_id, lease.claim.attempt_id, columns, record.result, due and due.as_json())
    written: Written = statements.call("save_call", *arguments)[0][0]
    if due and written == "saved":
        due.enqueue_on_commit(record.id)
    return written


def release_run(
    run_id: UUID,
    lease_id: UUID,
    status: Status,
    closure: Closure,
    *,
    revision: int | None = None,
    result: str = "null",
    at: datetime | None = None,
    then: Plan | None = None,
) -> Written:
    """End the lease and close its segment. `then` is a deadline keyed by the run."""
    arguments = (run_id, lease_id, revision, status.value, closure.value, result, at or timezone.now())
    written: Written = statements.call("release_run", *arguments, then and then.as_json())[0][0]
    if then and written == "saved":
        then.enqueue_on_commit(run_id)
    return written


def wake_run(run_id: UUID, *, unblock: bool = False) -> None:
    plan = Plan.of(WAKE)
    if statements.call("wake_run", run_id, unblock, plan.as_json())[0][0]:
        plan.enqueue_on_commit(run_id)


def settle_wait(call_id: UUID, state: str | None, result: str, error: str | None) -> Settled | None:
    return _settle("settle_wait", call_id, state, result, error)


def fire_wait(key: str, token: str) -> bool:
    return _settle("fire_wait", key, token) is not None


def _settle(statement: str, *arguments: Any) -> Settled | None:
    plan = Plan.of(WAKE)
    for run_id, kind, state, woken in statements.call(statement, *arguments, timezone.now(), plan.as_json()):
        if woken:
            plan.enqueue_on_commit(run_id)
        return Settled(run_id, kind, CallState(state))
    return None
