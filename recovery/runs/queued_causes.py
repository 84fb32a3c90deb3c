"""Why a run is queued: a pause, a limit and who holds it, an open transaction, or the workers."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from django.db import DatabaseError, transaction
from django.db.models import Min, Q
from django.utils import timezone

from recovery.base.durations import format_moment
from recovery.models import ENDED, CallState, Closure, Deadline, FlowControl, Run, Slot, Status, Workspace
from recovery.runs import queries
from recovery.runs.causes import Cause, Link, Reader, stalled
from recovery.runs.concurrency_keys import EVERY_FLOW, key_name

_MOST_HOLDERS = 3
_LOCK_GRACE = timedelta(seconds=2)  # a worker, too, locks a run for a moment
_END_IT = "Commit or roll back that transaction. `pg_stat_activity` lists those that are open."


def queued_causes(run: Run, reader: Reader) -> Iterator[Cause]:
    controls = FlowControl.objects.filter(workspace_id=run.workspace_id, flow=run.flow)
    if paused := controls.filter(paused=True).first():
        sentence = f"No run of {run.flow} starts or resumes while an operator has it paused."
        yield Cause("flow_paused", sentence, "An admin can untick Paused.", Link("Flow control", paused))
    elif (place := run.slots.filter(held=False).first()) and not place.called:
        yield from _held_back(run, place, reader, controls.first())
    elif _steps_aside(run):
        sentence = "An application has sent the signal that it wants, in a transaction that is still open."
        yield Cause("open_transaction", sentence, _END_IT)
    else:
        wake = Deadline.objects.filter(kind=queries.WAKE.name, key=str(run.id))
        yield from locked_out(run, wake.values_list("due_at", flat=True).first())
    yield from stalled(queries.WAKE.name, {str(run.id): None}, reader)


def _held_back(run: Run, place: Slot, reader: Reader, control: FlowControl | None) -> Iterator[Cause]:
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    held = Slot.objects.filter(unexpired, lane=place.lane, held=True)
    of_workspace, of_flow = (key_name(run.workspace_id, flow) for flow in (EVERY_FLOW, run.flow))
    if place.lane == of_workspace:
        way_out = "A superuser can raise the workspace's limit."
        limit = Link("The workspace", Workspace(name=run.workspace_id))
    elif place.lane == of_flow:
        way_out, limit = "An admin can raise the limit.", Link("Flow control", control or FlowControl)
    else:
        way_out, limit = (
            "The limit is set in the flow's code.",
            Link("The flow's runs", Run, {"flow": run.flow}),
        )
    if frees_at := held.aggregate(at=Min("expires_at"))["at"]:
        sentence = f"The rate is used up, and its next slot comes free at {format_moment(frees_at)}."
        yield Cause("rate_used_up", sentence, way_out, limit)
        return
    runs = Run.objects.filter(id__in=held.values("run_id"), workspace_id=run.workspace_id)
    # Those that will not give it up by themselves come first.
    seen = reader.visible(runs).alias(moves=~Q(status=Status.BLOCKED)).order_by("moves", "id")
    holders = list(seen.defer("input", "result", "traceback")[:_MOST_HOLDERS])
    above = _ancestors(run) if holders and run.parent_call_id else set()
    for holder in holders:
        sentence = f"The run {holder} holds {'the' if place.size == 1 else 'a'} slot, and is {holder.status}."
        free_it = (
            "Resolve or cancel it." if holder.status == Status.BLOCKED else "Let it go on, or cancel it."
        )
        if holder.id in above:
            sentence, free_it = f"{sentence} It waits for this run in turn.", "Cancel one of them."
        root = None if holder.id in above else holder
        yield Cause("slot_held", sentence, free_it, Link(str(holder), holder), holder=root)
    if others := runs.count() - len(holders):
        more = "more " * bool(holders)
        runs_hold = f"1 {more}run holds a slot" if others == 1 else f"{others:,} {more}runs hold slots"
        yield Cause("slots_held", f"{runs_hold}{'' if holders else ', hidden from you'}.", way_out, limit)
    elif place.lane in (of_workspace, of_flow):
        yield Cause("operators_limit", f"The limit of {place.size} was set by hand.", way_out, limit)


def _ancestors(run: Run, most: int = 20) -> set[object]:
    parent = run.parent if most else None
    return {parent.id, *_ancestors(parent, most - 1)} if parent else set()


def _steps_aside(run: Run) -> bool:
    """Whether its last pass met a locked correlation. Any other that parks is woken by a call that ends."""
    last = run.segments.order_by("-id").first() if run.attempts else None
    if last is None or last.closure != Closure.WAITING_EVENT:
        return False
    news = Q(settled_at__gte=last.started_at, state__in=ENDED) | Q(created_at__gte=last.started_at)
    quiet = [*ENDED, CallState.WAITING, CallState.WITHDRAWN]
    return not run.calls.filter(news | ~Q(state__in=quiet)).exists()


def locked_out(run: Run, due_at: datetime | None) -> Iterator[Cause]:
    """The cause, if the run should have moved at this time and somebody holds its lock."""
    if due_at and due_at < timezone.now() - _LOCK_GRACE and _is_locked(run):
        sentence = "An open database transaction, such as one that signals or cancels it, has locked the run."
        yield Cause("open_transaction", sentence, _END_IT)


def _is_locked(run: Run) -> bool:
    """Only ask about a run that is late: PostgreSQL cannot tell without taking the lock for a moment."""
    row = Run.objects.filter(id=run.id, status=run.status).values("id")
    is_free = True
    with suppress(DatabaseError), transaction.atomic():
        is_free = bool(row.select_for_update(no_key=True, skip_locked=True))
        transaction.set_rollback(True)  # which lets go of it, also inside the request's own transaction
    return not is_free and row.exists()
