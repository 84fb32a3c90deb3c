"""The Python side of runs.sql: one function for each of a run's hot transitions."""

import json
import os
import socket
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from recovery import statements
from recovery.claims import Claim
from recovery.conf import conf
from recovery.deadlines import broker
from recovery.deadlines.arming import Plan, arm
from recovery.deadlines.kinds import Kind, deadline
from recovery.ids import new_id
from recovery.models import Call, Queue, Run
from recovery.models.runs import CallState, Closure, Status, call_label
from recovery.runs import tracing, versions
from recovery.runs.definitions import FLOWS

# "lost": the lease is no longer this worker's. "changed": the history has moved on, so replay it.
Written = Literal["saved", "lost", "changed"]

_HOST = socket.gethostname()[:200]


@deadline(broker.WAKE, Queue.RUNS)
def WAKE(key: str) -> None:
    """Reached only when the shortcut, which activates the run whose turn it is, found none."""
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
    first: bool  # it has no history to load
    trace: str = ""
    key_seed: UUID | None = None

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
    number: int | None = None
    settled_number: int | None = None
    races: list[str] | None = None
    code: str = ""
    read_outside: bool = False
    shown: str = ""
    skippable: bool = False
    # The history does not load the rest.
    checksums: dict[str, int] | None = None
    summary: str = ""
    correlation: str | None = None
    due_at: datetime | None = None
    created_at: datetime | None = None

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


def position(call: Record | Call) -> tuple[int, UUID]:
    """A key that sorts saved calls in the order in which they were made."""
    return call.number or 0, call.id


class Settled(NamedTuple):
    run_id: UUID
    kind: str
    state: CallState


@dataclass(frozen=True, kw_only=True)
class NewRun:
    workspace_id: str
    flow: str
    input: str
    key: str | None = None
    labels: dict[str, str] | None = None
    priority: int = 0
    started_by_id: Any = None
    parent_call_id: UUID | None = None
    source_id: UUID | None = None
    origin: str = ""
    revision: int = 0  # above 0 if it is born with a history
    key_seed: UUID | None = None

    @classmethod
    def like(cls, run: Run, **changes: Any) -> "NewRun":
        inherited = ("workspace_id", "flow", "labels", "priority", "started_by_id")
        return cls(**{name: getattr(run, name) for name in inherited} | changes)


class Started(NamedTuple):
    id: UUID
    flow: str
    created: bool


def _as_row(new: NewRun, run_id: UUID) -> str:
    columns = {"id": run_id, "input": None, "created_at": timezone.now(), "trace": tracing.parent(new.flow)}
    return json.dumps(vars(new) | columns, default=str)


def start_run(new: NewRun) -> Started | None:
    """None if there is no such workspace."""
    run_id, plan = new_id(), Plan.of(WAKE)
    for found, flow in statements.call("start_run", _as_row(new, run_id), new.input, plan.as_json()):
        if found == run_id:
            plan.enqueue_on_commit(run_id)
        return Started(found, flow, found == run_id)
    return None


def start_runs(many: list[NewRun]) -> list[Started]:
    """All in one workspace. Empty if there is no such workspace."""
    ids, plan = sorted(new_id() for _ in many), Plan.of(WAKE)
    rows = statements.call(
        "start_runs", list(map(_as_row, many, ids)), [new.input for new in many], plan.as_json()
    )
    started = [
        Started(found, flow, found == run_id) for (found, flow), run_id in zip(rows, ids, strict=False)
    ]
    _wake_all(plan, [run.id for run in started if run.created])
    return started


def _wake_all(plan: Plan, run_ids: list[UUID]) -> None:
    """One message is enough: a worker that finds more runs due calls another."""
    if run_ids:
        plan.enqueue_on_commit(run_ids[0])


class Turn(NamedTuple):
    """A run whose turn it is. It has no lease yet if a limit applies to it."""

    run_id: UUID
    workspace: str
    flow: str
    lease: Lease | None
    more: bool  # another is due


def claim_run(expiry: Kind, *, admitted: UUID | None = None, after: str = "") -> Turn | None:
    now, lasts, lease_id = timezone.now(), conf().lease, new_id()
    plan = Plan.of(expiry, now + lasts, lazy=True)
    limited = json.dumps([name for name, flow in FLOWS.items() if flow.limits])
    arguments = (admitted, after, limited, lease_id, now, now + lasts, f"{_HOST}:{os.getpid()}")
    for run_id, workspace, flow, input, parent, revision, attempts, trace, seed, more in statements.call(
        "claim_run", *arguments, *versions.current(), plan.as_json()
    ):
        claim, fresh = Claim(run_id, lease_id, workspace, lasts), attempts == 1 and revision == 0
        lease = None if input is None else Lease(claim, flow, input, parent, revision, fresh, trace, seed)
        return Turn(run_id, workspace, flow, lease, bool(more))
    return None


def free_slots(run_id: UUID) -> None:
    """For a run that ends while it is not running. `release_run` does this for the others."""
    now = timezone.now()
    _call_lanes(statements.call("free_slots", run_id, True, now)[0][0], now)


def _call_lanes(tokens: dict[str, str] | None, at: datetime) -> None:
    for lane, token in (tokens or {}).items():
        message = broker.Message("lane.call", lane, token, Queue.TIMERS, at)
        transaction.on_commit(partial(broker.enqueue, message))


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
    now = timezone.now()
    arguments = (run_id, lease_id, revision, status.value, closure.value, result, at or now, now)
    (row,) = statements.call("release_run", *arguments, then and then.as_json())
    written: Written = row[0]
    _call_lanes(row[1], now)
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


def fire_waits(tokens: dict[str, str]) -> set[str]:
    plan = Plan.of(WAKE)
    rows = statements.call("fire_waits", json.dumps(tokens), timezone.now(), plan.as_json())
    _wake_all(plan, [run_id for _, run_id, woken in rows if woken])
    return {str(call_id) for call_id, _, _ in rows}


def _settle(statement: str, *arguments: Any) -> Settled | None:
    plan = Plan.of(WAKE)
    for run_id, kind, state, woken in statements.call(statement, *arguments, timezone.now(), plan.as_json()):
        if woken:
            plan.enqueue_on_commit(run_id)
        return Settled(run_id, kind, CallState(state))
    return None
