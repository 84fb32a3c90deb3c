"""Erasing a finished run. Its row stays, emptied: that is the audit entry, and what keeps its key used."""

from typing import Any
from uuid import UUID

import structlog
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from recovery.base.dependants import cascades
from recovery.base.durations import format_moment
from recovery.base.transactions import transition
from recovery.control.compensation import UNDO
from recovery.deadlines.arm import has_deadline
from recovery.errors import NotFound
from recovery.models import (
    FINISHED,
    RETRYABLE,
    Call,
    FileUse,
    Origin,
    RecoveryAction,
    Run,
    Slot,
    Status,
)
from recovery.runs.erased_rows import erasing, forget, not_yet, refuse_open_actions
from recovery.runs.lifecycle import lock_latest
from recovery.runs.unfinished_work import unfinished_work

log = structlog.get_logger(__name__)

MOST_NAMED = 50
# The columns that hold what the run was given or gave. A test fails if another is not accounted for.
EMPTIED: dict[str, Any] = {
    "input": "{}",
    "result": "null",
    "working_on": None,
    "labels": None,
    "warnings": None,
    "traceback": "",
    "trace": "",
    "started_by": None,
    "failed_call_id": None,
    "failed_siblings": None,
    "retryable": False,
}


def parts_of(run: Run) -> QuerySet[Run]:
    """The run, those that it continues or that continue it, and their compensations. All share its data."""
    chain = run.chain.values("id")
    undoings = Run.objects.filter(source_id__in=chain, origin=Origin.COMPENSATION).values("id")
    return Run.objects.filter(id__in=chain.union(undoings), erased_at=None)


def relatives_of(parts: QuerySet[Run]) -> QuerySet[Run]:
    """The runs that may hold copies of its values, and are not erased with it."""
    children = Run.objects.filter(parent_call_id__in=Call.objects.filter(run__in=parts).values("id"))
    parents = Call.objects.filter(id__in=parts.values("parent_call_id")).values("run")
    forks = Run.objects.filter(source_id__in=parts.values("id"), origin=Origin.FORK)
    sources = parts.exclude(origin=Origin.CONTINUATION).values("source_id")
    ids = children.values("id").union(parents, forks.values("id"), sources)
    return Run.objects.filter(id__in=ids, erased_at=None).exclude(id__in=parts).order_by("id")


@transition
def erase_run(run_id: UUID, *, by: str) -> None:
    """Doing so twice is harmless. Raises `Conflict`, having changed nothing, while the run is needed."""
    asked = Run.objects.only("source_id", "origin").filter(id=run_id).first()
    if asked is None or lock_latest(run_id) is None:
        raise NotFound("There is no such run.")
    # No transition waits for a second run's lock. If one is held, this one is tried again.
    locked = parts_of(asked).select_for_update(no_key=True, nowait=True)
    if not (ids := list(locked.values_list("id", flat=True))):
        return
    runs = Run.objects.filter(id__in=ids)
    if obstacle := _obstacle(runs):
        raise not_yet(obstacle)
    refuse_open_actions(RecoveryAction.objects.filter(run__in=ids))
    left = [str(id) for id in relatives_of(runs).values_list("id", flat=True)[: MOST_NAMED + 1]]
    erasing.send(Run, runs=runs)
    forget(runs)
    for model, field in cascades(Run):
        model._base_manager.filter(**{f"{field}__in": ids}).only("pk").delete()
    FileUse.objects.filter(holder__in=ids).delete()
    reason = f"It was erased by {by}."
    if left:
        more = ", and more" if left[MOST_NAMED:] else ""
        reason += f" These related runs were not erased with it: {', '.join(left[:MOST_NAMED])}{more}."
    runs.update(**EMPTIED, stop_reason=reason, erased_at=timezone.now(), erased_by=by)
    transaction.on_commit(lambda: log.info("a run was erased", run=str(run_id), by=by))


def _obstacle(runs: QuerySet[Run]) -> str:
    if live := runs.exclude(status__in=FINISHED).only("status", "origin").first():
        if live.origin == Origin.COMPENSATION:
            return f"its compensation {live.id} is {live.status}. Let that succeed first."
        return f"{live.id} is {live.status}. Cancel it, or wait for its end."
    if undoing := runs.filter(RETRYABLE, origin=Origin.COMPENSATION).only("id").first():
        return f"the compensation {undoing.id} has more to undo. Retry it first."
    if runs.filter(has_deadline(UNDO)).exists():
        return "its compensation has not begun. Let that succeed first."
    parents = Run.objects.filter(calls__in=runs.values("parent_call_id"))
    if parent := parents.filter(~Q(status__in=FINISHED) | RETRYABLE).only("status").first():
        if parent.status == Status.FAILED:
            return f"a retry of its parent {parent.id} would need it. Erase the parent first."
        return f"its parent {parent.id} is {parent.status}. Wait for its end, or cancel it."
    for id in runs.values_list("id", flat=True):
        if work := unfinished_work(id):
            return f"{work} is still under way. Wait for its end."
    counted = Slot.objects.filter(run__in=runs, expires_at__gt=timezone.now()).order_by("expires_at").last()
    if counted and counted.expires_at:
        return f"it counts against a rate limit until {format_moment(counted.expires_at)}."
    return ""
