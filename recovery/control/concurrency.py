"""Admission: the one check that new, resumed and recovered work all pass before they get a lease.

A slot is taken in the commit that takes the lease, and is freed in the commit that ends it. A run that is
refused is queued with no deadline. Each change to a concurrency key's slots arms that key's `DEQUEUE`.
"""

import json
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Min, Q, QuerySet
from django.utils import timezone

from recovery.base.transactions import lock_name, transition
from recovery.claims.limiter import Limiter
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.models import FlowControl, Run, Slot, Status
from recovery.runs import queries
from recovery.runs.definitions import FLOWS
from recovery.runs.leases import LEASES
from recovery.runs.queries import DueRun
from recovery.values import checked_text, digest, shown_text

_UNLIMITED = 2**31 - 1
_WOKEN_AT_ONCE = 100


@dataclass(frozen=True)
class ConcurrencyKey:
    name: str
    about: str  # completes "It is held back because …"
    size: int
    keep: bool = False
    period: timedelta | None = None


def _flow_lock(workspace: str, flow: str) -> str:
    """The lock on all of a flow's concurrency keys. It begins their names, and is taken before a run's."""
    return digest(f"{workspace} {flow}")[:24]


def _key_name(workspace: str, flow: str, *parts: object) -> str:
    return f"{_flow_lock(workspace, flow)}.{digest(json.dumps(parts, sort_keys=True, default=str))[:32]}"


def _operators_key(control: FlowControl) -> ConcurrencyKey:
    name = _key_name(control.workspace_id, control.flow)
    if control.paused:
        return ConcurrencyKey(name, f"the flow {control.flow} is paused", 0)
    size = _UNLIMITED if control.concurrency is None else control.concurrency
    return ConcurrencyKey(name, f"an operator has limited {control.flow} to {size} at once", size)


def _keys_of(run: Run) -> list[ConcurrencyKey]:
    keys = [
        _operators_key(row)
        for row in FlowControl.objects.filter(workspace_id=run.workspace_id, flow=run.flow)
    ]
    for limit in FLOWS[run.flow].limits if run.flow in FLOWS else ():
        if limit.period and run.attempts and not run.crashes:
            continue  # a rate counts starts and takeovers, not resumes
        value = None
        if limit.per:
            value = json.loads(shown_text(run.input)).get(
                limit.per, FLOWS[run.flow].signature.parameters[limit.per].default
            )
        name = _key_name(run.workspace_id, run.flow, str(limit.period), limit.keep, limit.per, value)
        amount = limit.rate or f"{limit.size} at once"
        about = f"{run.flow} is limited to {amount}" + (f" for each {limit.per}" if limit.per else "")
        keys.append(ConcurrencyKey(name, about, limit.size, limit.keep, limit.period))
    return [key for key in keys if key.size != _UNLIMITED]


def _holding(key: str) -> QuerySet[Slot]:
    return Slot.objects.filter(lane=key, held=True).exclude(expires_at__lte=timezone.now())


def _has_room(key: ConcurrencyKey, run: Run) -> bool:
    if key.keep and _holding(key.name).filter(run=run).exists():
        return True
    free = Limiter(_holding(key.name), key.size).free
    ahead = Slot.objects.filter(
        Q(priority__gt=run.priority) | Q(priority=run.priority, run_id__lt=run.id), lane=key.name, held=False
    )
    return free > 0 and ahead[:free].count() < free


@transition
def admit(candidate: DueRun) -> DueRun | None:
    """Take the run's slots and its lease, or queue it. None if another worker had the same candidate."""
    lock_name(_flow_lock(candidate.workspace, candidate.flow))
    run = queries.lock_run(candidate.run_id)
    if run is None or run.status != Status.QUEUED:
        return None
    keys = _keys_of(run)
    full = next((key for key in keys if not _has_room(key, run)), None)
    changed = set(run.slots.filter(held=False).values_list("lane", flat=True))
    run.slots.filter(held=False).delete()
    kept = set(run.slots.filter(keep=True).values_list("lane", flat=True))
    for key in [full] if full else [key for key in keys if key.name not in kept]:
        Slot.objects.create(
            workspace_id=run.workspace_id,
            run=run,
            lane=key.name,
            about=key.about,
            size=key.size,
            priority=run.priority,
            held=not full,
            keep=key.keep and not full,
            expires_at=timezone.now() + key.period if key.period and not full else None,
        )
        if key.period:
            changed.add(key.name)  # so that its deadline is set for when the next slot expires
    if full:
        # The size in the code that is running now holds for every queued run.
        if Slot.objects.filter(lane=full.name, held=False).exclude(size=full.size).update(size=full.size):
            changed.add(full.name)
        disarm(queries.WAKE, run.id)
    claimed = None if full else queries.claim_run(LEASES, admitted=run.id)
    for name in sorted(changed):
        arm(DEQUEUE, name, workspace=run.workspace_id)
    return candidate._replace(lease=claimed.lease) if claimed else candidate


@deadline("lane.call")
def DEQUEUE(key: str) -> None:
    lock_name(key.partition(".")[0])
    slots = Slot.objects.filter(lane=key)
    slots.filter(expires_at__lte=timezone.now()).delete()
    queued = list(slots.filter(held=False).order_by("-priority", "run_id")[:_WOKEN_AT_ONCE])
    free = max(Limiter(_holding(key), queued[0].size).free, 0) if queued else 0
    woken = [slot for slot in queued[:free] if not slot.called]
    slots.filter(id__in=[slot.id for slot in woken]).update(called=True)
    for slot in woken:
        arm(queries.WAKE, slot.run_id, workspace=slot.workspace_id)
    soonest = slots.exclude(expires_at=None).values("workspace_id").annotate(at=Min("expires_at"))
    for row in soonest:
        arm(DEQUEUE, key, row["at"], workspace=row["workspace_id"])


@transition
def control_flow(workspace: str, flow: str, **changes: object) -> FlowControl:
    """Set `paused` or `concurrency`. Runs that are running now are bound from their next activation."""
    lock_name(_flow_lock(workspace, checked_text(flow, "flow")))
    control = FlowControl.objects.update_or_create(workspace_id=workspace, flow=flow, defaults=changes)[0]
    key = _operators_key(control)
    Slot.objects.filter(lane=key.name, held=False).update(size=key.size, about=key.about)
    arm(DEQUEUE, key.name, workspace=workspace)
    return control
