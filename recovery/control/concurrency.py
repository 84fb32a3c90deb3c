"""Admission: the one check that new, resumed and recovered work all pass before they get a lease.

A slot is taken in the commit that takes the lease, and is freed in the commit that ends it. A run that is
refused is queued with no deadline. Each change to a concurrency key's slots dequeues that key.
"""

import json
from functools import lru_cache
from typing import Any, get_type_hints
from uuid import UUID

from django.db.models import Min
from django.utils import timezone

from recovery.base.transactions import TRANSIENT, lock_name, transition
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import deadline
from recovery.models import FlowControl, Slot, Workspace
from recovery.runs import slots
from recovery.runs.claiming import DueRun, claim_run
from recovery.runs.concurrency_keys import EVERY_FLOW, key_name, lock_of
from recovery.runs.definitions import FLOWS, Flow
from recovery.runs.leases import LEASES
from recovery.runs.slots import UNLIMITED, Candidate, ConcurrencyKey
from recovery.values import Codec, checked_text, shown_text

_MOST_IN_A_COMMIT = 8  # runs that are queued together, while other workspaces wait for their turn


def _operators_key(workspace: str, flow: str, size: int | None, paused: bool = False) -> ConcurrencyKey:
    name = key_name(workspace, flow)
    if paused:
        return ConcurrencyKey(name, f"the flow {flow} is paused", 0)
    if size is None:
        return ConcurrencyKey(name, "runs that an operator had held back go first", UNLIMITED)
    limited = f"the workspace {workspace}" if flow == EVERY_FLOW else flow
    return ConcurrencyKey(name, f"an operator has limited {limited} to {size} at once", size)


@lru_cache(maxsize=1024)
def _default_as_saved(flow: Flow[..., Any], parameter: str) -> Any:
    """A default as an input would hold it, so that a run which gives the same value gets the same key."""
    default = flow.signature.parameters[parameter].default
    try:
        codec = Codec(get_type_hints(flow.function, include_extras=True).get(parameter, Any))
        return json.loads(shown_text(codec.encode(default, parameter)))
    except Exception:  # it does not fit its annotation, as `str = None` does, so no run can give it
        return default


def _keys_of(workspace: str, flow: str, run: Candidate) -> list[ConcurrencyKey]:
    """Narrowest first, after a pause. A freed slot then goes to the next run of the same `per` key.

    Otherwise another key's run would take it, and this key's whole queue would move to the wider one's.
    """
    narrow: list[ConcurrencyKey] = []
    wide: list[ConcurrencyKey] = []
    (narrow if run.paused else wide).append(_operators_key(workspace, flow, run.flow_size, run.paused))
    for limit in FLOWS[flow].limits if flow in FLOWS else ():
        if limit.period and run.resumes:
            continue  # a rate counts starts and takeovers
        value = None
        if limit.per and run.input:
            given = json.loads(shown_text(run.input))
            value = given[limit.per] if limit.per in given else _default_as_saved(FLOWS[flow], limit.per)
        name = key_name(workspace, flow, str(limit.period), limit.keep, limit.per, value)
        amount = limit.rate or f"{limit.size} at once"
        about = f"{flow} is limited to {amount}" + (f" for each {limit.per}" if limit.per else "")
        key = ConcurrencyKey(name, about, limit.size, limit.keep, limit.period)
        (narrow if limit.per else wide).append(key)
    keys = [*narrow, *wide, _operators_key(workspace, EVERY_FLOW, run.workspace_size)]
    return keys if any(key.size != UNLIMITED for key in keys) else []


class AdmissionFailed(Exception):
    """Admitting this run raised `error`, through no fault of the database's."""

    def __init__(self, run_id: UUID, error: Exception) -> None:
        self.run_id, self.error = run_id, error


@transition
def admit(due: DueRun, locked: list[UUID]) -> DueRun | None:
    """Queue the next runs of `due`'s flow until one gets a lease. Returns the last, if any was next."""
    last = None
    for _ in range(min(1 + due.more, _MOST_IN_A_COMMIT)):
        if (one := _admit_next(due, locked)) is None or one.lease:
            return one or last
        last = one
    return last


def _admit_next(due: DueRun, locked: list[UUID]) -> DueRun | None:
    """Give the next run its slots and its lease, or queue it.

    The run is chosen under the flow's lock, so threads that saw the same one each admit another, in order.
    """
    run = slots.next_to_admit(due, lock_of(due.workspace, due.flow), locked)
    if run is None:
        return None
    try:
        admission = slots.admit_run(run.run_id, _keys_of(due.workspace, due.flow, run))
    except TRANSIENT:
        raise
    except Exception as error:
        raise AdmissionFailed(run.run_id, error) from error
    for name, at in admission.first_to_expire.items():
        arm(DEQUEUE, name, at, workspace=due.workspace)
    claimed = claim_run(LEASES, admitted=run.run_id) if admission.admitted else None
    return due._replace(run_id=run.run_id, lease=claimed and claimed.lease)


@deadline("lane.call")
def DEQUEUE(key: str) -> None:
    """Keyed by a concurrency key, which the id of the run that freed a slot may follow."""
    name = ".".join(key.split(".")[:2])
    slots.dequeue(name)
    expiring = Slot.objects.filter(lane=name, held=True, expires_at__gt=timezone.now())
    for row in expiring.values("workspace_id").annotate(at=Min("expires_at")):
        arm(DEQUEUE, name, row["at"], workspace=row["workspace_id"])


def _resize(workspace: str, key: ConcurrencyKey) -> None:
    slots.resize_queue(key)
    arm(DEQUEUE, key.name, workspace=workspace)


@transition
def control_flow(workspace: str, flow: str, **changes: object) -> FlowControl:
    """Set `paused` or `concurrency`. Runs that are running now are bound from their next activation."""
    lock_name(lock_of(workspace, checked_text(flow, "flow")))
    control = FlowControl.objects.update_or_create(workspace_id=workspace, flow=flow, defaults=changes)[0]
    _resize(workspace, _operators_key(workspace, flow, control.concurrency, control.paused))
    return control


@transition
def limit_workspace(workspace: str, concurrency: int | None) -> None:
    """Set how many of its runs may run at once. Those running now are bound from their next activation."""
    lock_name(lock_of(workspace, EVERY_FLOW))
    Workspace.objects.filter(name=workspace).update(concurrency=concurrency)
    _resize(workspace, _operators_key(workspace, EVERY_FLOW, concurrency))
