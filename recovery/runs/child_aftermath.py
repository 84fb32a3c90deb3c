"""What became of a child run whose parent withdrew its wait."""

from collections.abc import Sequence
from uuid import UUID

from django.db.models import Q

from recovery.models import (
    COMPENSATION,
    FINISHED,
    IN_ORDER,
    WRITTEN,
    Call,
    CallState,
    Deadline,
    Origin,
    Run,
    Status,
)
from recovery.runs.history import EFFECT_KINDS, Record
from recovery.runs.outside_reads import RunWarning
from recovery.runs.unfinished_work import UNDO_KIND, unfinished_work
from recovery.runs.waits import Aftermath

_MOST_CALLS = 100
_MOST_WARNINGS = 5
_INERT = ("timer", "race", "map", "patch", "compensation")


def child_aftermath(wait_id: UUID) -> Aftermath:
    """The child is only read. Once it is cancelled, no worker can claim it."""
    child = Run.objects.filter(parent_call_id=wait_id).first()
    if child is None:
        return Aftermath(["Its run has been deleted, so what it did is not known."])
    if child.status == Status.SUCCEEDED:
        return Aftermath(result=child.result)
    if child.status == Status.CANCELLED and not child.attempts and not child.origin:
        return Aftermath()
    later = list(Run.objects.filter(source_id=child.id, origin__in=[Origin.COMPENSATION, Origin.FORK]))
    happened = [f"The run {child.id} is {child.status}.", *_calls_of(child)]
    happened += [f"Its {run.origin} {run.id} is {run.status}." for run in later]
    return Aftermath(happened, _under_way(child, later))


def _calls_of(child: Run) -> list[str]:
    """Describe the calls of the child's chain. Outside calls come first, in case the list is cut short."""
    calls = Call.objects.filter(run__in=child.chain).exclude(kind__in=_INERT).defer("result", "error")
    listed = calls.alias(is_step=Q(kind="step") & ~Q(summary=WRITTEN)).order_by("is_step", *IN_ORDER)
    lines = [f"The {call.kind} {call}: {call.state}." for call in listed[:_MOST_CALLS]]
    more = calls.count() - len(lines)
    return [*lines, f"And {more:,} more calls."] if more else lines


def _under_way(child: Run, later: list[Run]) -> str:
    """Name the child's work, or a compensation of it, that a repeat would overtake. Empty if none."""
    for run in (child, *later):
        if run.status not in FINISHED:
            return f"the run {run}"
        if work := unfinished_work(run.id):
            return work
    generation = [child.id]
    while generation:
        undoing = Run.objects.filter(source_id__in=generation, origin=Origin.COMPENSATION)
        due = Deadline.objects.filter(kind=UNDO_KIND, key__in=[str(id) for id in generation])
        if due.exists() or undoing.exclude(status__in=FINISHED).exists():  # in the order in which they occur
            return "its compensation"
        waits = Call.objects.filter(run_id__in=generation, kind="child").values("id")
        generation = list(Run.objects.filter(parent_call_id__in=waits).values_list("id", flat=True))
    return ""


def is_abandoned_child(wait: Record) -> bool:
    """Whether the flow gave up on a child: it timed out, was cancelled, or lost a race."""
    if wait.kind != "child":
        return False
    return bool(wait.races) if wait.lost else wait.state in (CallState.EXPIRED, CallState.WITHDRAWN)


def abandoned_children_warnings(waits: Sequence[Record]) -> list[RunWarning]:
    """Name effects that these children or their descendants had begun, and that no compensation undoes."""
    found, parents = list[Call](), [wait.id for wait in waits]
    while parents and len(found) < _MOST_WARNINGS:
        calls = Call.objects.filter(run__in=Run.objects.filter(parent_call_id__in=parents).values("id"))
        undone = calls.filter(kind=COMPENSATION).exclude(run__status=Status.SUCCEEDED).values("run_id")
        calls = calls.exclude(run_id__in=undone).defer("result", "error")
        not_begun = (CallState.FAILED, CallState.WITHDRAWN, CallState.WAITING, CallState.READY)
        begun = calls.filter(kind__in=EFFECT_KINDS).exclude(state__in=not_begun)
        found += begun.order_by("id")[: _MOST_WARNINGS - len(found)]
        parents = list(calls.filter(kind="child").values_list("id", flat=True))
    said = "The flow gave up on a child, but the {0.kind} {0} had begun in the run {0.run_id}, and stands."
    return [RunWarning("abandoned", said.format(call)) for call in found]
