"""The callers of `queries.sql`: one function for each transition that every run makes."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from recovery.auth import hidden_runs
from recovery.base import sql_functions
from recovery.base.compiled_queries import Compiled
from recovery.base.sql_functions import as_json
from recovery.deadlines import broker
from recovery.deadlines.arm import NewDeadline
from recovery.deadlines.registry import DeadlineKind
from recovery.ids import new_id
from recovery.models import ENDED, FINISHED, CallState, Closure, Queue, Run, Status
from recovery.runs import shared_writes, spans
from recovery.runs.claiming import release_shared, takes_the_dequeued
from recovery.runs.history import Lease, Record, Snapshot

# "lost": the lease is no longer this worker's. "changed": the history has moved on, so replay it.
Written = Literal["saved", "lost", "changed"]

WAKE = DeadlineKind(broker.WAKE, Queue.RUNS)  # a queued run has one. `worker.run_loop` serves them.


@Compiled
def _locked_run(run_id: UUID | str) -> QuerySet[Run]:
    return Run.objects.select_for_update(no_key=True).defer("input", "result").filter(id=run_id).order_by()


def lock_run(run_id: UUID | str) -> Run | None:
    return _locked_run.first(run_id)


@Compiled
def _held_run(run_id: UUID, lease_id: UUID) -> QuerySet[Run, tuple[UUID]]:
    held = Run.objects.filter(id=run_id, attempt_id=lease_id).order_by()
    return held.select_for_update(no_key=True).values_list("id")


def lock_if_held(lease: Lease) -> bool:
    """Lock the run, unless it is no longer under this lease."""
    return bool(_held_run(lease.run_id, lease.id))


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


class StartResult(NamedTuple):
    id: UUID
    flow: str
    created: bool


def start_run(new: NewRun) -> StartResult | None:
    """Insert a run, or find the one that has its key. None if there is no such workspace."""
    return next(iter(start_runs([new])), None)


def start_runs(many: list[NewRun]) -> list[StartResult]:
    """As `start_run`, for many runs of one workspace. Empty if there is no such workspace."""
    hidden_runs.remember(new.flow for new in many)
    ids, deadline, now = sorted(new_id() for _ in many), NewDeadline.of(WAKE), timezone.now()
    rows = [
        vars(new) | {"id": id, "created_at": now, "trace": spans.parent(new.flow)}
        for new, id in zip(many, ids, strict=True)
    ]
    created = {id for (id,) in sql_functions.call("start_runs", as_json(rows), deadline.as_json())}
    _wake_all(deadline, [id for id in ids if id in created])
    used = [new.key for new, id in zip(many, ids, strict=True) if id not in created]
    earlier = _runs_by_key(many[0].workspace_id, used) if used else {}
    if not all(key in earlier for key in used):
        return []
    return [
        StartResult(id, new.flow, True) if id in created else earlier[new.key]
        for new, id in zip(many, ids, strict=True)
    ]


def _runs_by_key(workspace: str, keys: list[str | None]) -> dict[str | None, StartResult]:
    runs = Run.objects.filter(workspace_id=workspace, key__in=keys).values_list("key", "id", "flow")
    return {key: StartResult(id, flow, False) for key, id, flow in runs}


def _wake_all(deadline: NewDeadline, run_ids: list[UUID]) -> None:
    """Enqueue one wake-up for all these runs: a worker that finds more of them due wakes another."""
    if run_ids:
        deadline.enqueue_on_commit(run_ids[0])


def free_slots(run_id: UUID) -> None:
    """Free the slots of a run that ends while it is not running. `release_run` does it for a running one."""
    now = timezone.now()
    _enqueue_armed(sql_functions.call("free_slots", run_id, True, now, None)[0][0], now)


def _enqueue_armed(armed: str | None, at: datetime) -> None:
    for kind, key, token, queue in json.loads(armed or "[]"):
        if not (kind == WAKE.name and takes_the_dequeued()):
            transaction.on_commit(partial(broker.enqueue, broker.FireMessage(kind, key, token, queue, at)))


def history(
    run_id: UUID, lease_id: UUID | None, segment: UUID | None, since: int | None, most: int, small: int
) -> Snapshot | None:
    """If the calls' outcomes pass `most` bytes, only the `small` ones come."""
    rows = sql_functions.call("history", run_id, lease_id, segment, since, most, small)
    return Snapshot.of(rows) if rows else None


def outcomes(call_ids: list[UUID]) -> dict[UUID, str]:
    """The error of each call that failed, and the result of each other one."""
    return dict(sql_functions.call("outcomes", call_ids))


def copy_outcomes(copies: dict[UUID, UUID]) -> None:
    """Copy results and errors from call to call, without loading them."""
    sql_functions.call("copy_outcomes", list(copies), list(copies.values()))


# The fields of a record that are saved as they are.
_SAVED = (
    *("branch", "name", "count", "kind", "digest", "result", "error", "attempts", "stop_reason", "summary"),
    *("correlation", "due_at", "created_at", "settled_at", "races", "checksums", "code", "read_outside"),
    *("shown", "cancelled"),
)
_saved_fields = attrgetter(*_SAVED)


def save_call(lease: Lease, record: Record, due: NewDeadline | None) -> Written:
    id, inline = str(record.id), record.inline and record.state in ENDED
    columns = dict(zip(_SAVED, _saved_fields(record), strict=True))
    columns.update(id=id, run_id=lease.run_id, attempt_id=lease.id, state=str(record.state), inline=inline)
    call = as_json(columns)
    if not due and shared_writes.shared(shared_writes.Write(id, "calls", call)).is_saved:
        return "saved"
    arguments = (lease.run_id, lease.id, f"[{call}]", due and due.as_json())
    written: Written = sql_functions.call("save_call", *arguments)[0][0]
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
    then: NewDeadline | None = None,
) -> Written:
    """End the lease and close its segment. `then` is a deadline keyed by the run."""
    now = timezone.now()
    ids = {"run": run_id, "lease": lease_id, "revision": revision, "at": at or now}
    release = as_json(ids | {"status": str(status), "closure": str(closure), "result": result})
    if not then and release_shared(lease_id, release):
        return "saved"
    arguments = (run_id, lease_id, f"[{release}]", status in FINISHED, now)
    # Dequeueing takes a concurrency key's lock, which a transaction that may stay open must not hold.
    wake = None if connection.in_atomic_block else NewDeadline.of(WAKE).as_json()
    (row,) = sql_functions.call("release_run", *arguments, then and then.as_json(), wake)
    written: Written = row[0]
    _enqueue_armed(row[1], now)
    if then and written == "saved":
        then.enqueue_on_commit(run_id)
    return written


def wake_run(run_id: UUID, *, unblock: bool = False) -> None:
    deadline = NewDeadline.of(WAKE)
    if sql_functions.call("wake_run", run_id, unblock, deadline.as_json())[0][0]:
        deadline.enqueue_on_commit(run_id)


def settle_wait(call_id: UUID, state: str | None, result: str, error: str | None) -> Settled | None:
    return _settle("settle_wait", call_id, state, result, error)


def fire_wait(key: str, token: str) -> bool:
    return _settle("fire_wait", key, token) is not None


def fire_waits(tokens: dict[str, str]) -> set[str]:
    deadline = NewDeadline.of(WAKE)
    rows = sql_functions.call("fire_waits", json.dumps(tokens), timezone.now(), deadline.as_json())
    _wake_all(deadline, [run_id for _, run_id, woken in rows if woken])
    return {str(call_id) for call_id, _, _ in rows}


def _settle(statement: str, *arguments: Any) -> Settled | None:
    deadline = NewDeadline.of(WAKE)
    for run_id, kind, state, woken in sql_functions.call(
        statement, *arguments, timezone.now(), deadline.as_json()
    ):
        if woken:
            deadline.enqueue_on_commit(run_id)
        return Settled(run_id, kind, CallState(state))
    return None
