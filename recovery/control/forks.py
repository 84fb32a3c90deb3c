"""Forks: a new run that copies a finished one's history up to a call, and goes on from there."""

from typing import Any, Literal
from uuid import UUID

from django.db.models import Q

from recovery.base.transactions import transition
from recovery.errors import Conflict, Invalid
from recovery.ids import new_id
from recovery.models import (
    COMPENSATION,
    ENDED,
    FINISHED,
    RESERVED,
    WRITTEN,
    Call,
    CallState,
    Origin,
    Run,
    Status,
)
from recovery.runs import queries
from recovery.runs.call_index import DISPOSABLE
from recovery.runs.failures import was_refused
from recovery.runs.history import latest_number, position
from recovery.runs.rivals import branches_path

Effects = Literal["reuse", "repeat"]

_HARMLESS = {*DISPOSABLE, "signal", "approval", "tool_approval"}  # to do again


def _may_have_happened(call: Call) -> bool:
    if was_refused(call):
        return False
    # Each fails or is withdrawn only after saying that nothing happened.
    if call.kind in ("effect", "transaction"):
        return call.state not in (CallState.FAILED, CallState.WITHDRAWN)
    if call.kind == "step":  # these are safe to repeat only within one run
        return call.summary == WRITTEN or (
            call.name in ("start", "start_many", "signal") and call.state != CallState.FAILED
        )
    # A callback's answer goes with its link, which is written once.
    return call.kind not in _HARMLESS or (call.correlation or "").startswith(RESERVED)


def _given_up(run: Run, kept: list[Call], at: Call) -> list[Call]:
    """The calls that had lost a race or been cancelled by then. A replay goes as far as they did."""
    races = {f"{branches_path(call.branch, call.name, call.count)}." for call in kept if call.kind == "race"}
    return [
        call
        for call in run.calls.filter(Q(lost=True) | Q(cancelled=True)).defer("result", "error")
        if (
            any(f"{path.rpartition('.')[0]}." in races for path in call.races or ())
            if call.lost
            else latest_number(call) < (at.number or 0)
        )
    ]


@transition
def fork_run(run_id: UUID, call_id: UUID, *, effects: Effects | None = None, started_by: Any = None) -> UUID:
    """Fork a run at a call. If effects came at or after it, `effects` says to `reuse` or `repeat` them."""
    run = queries.lock_run(run_id)
    if (
        run is None
        or Run.objects.filter(id__in=[run.id, run.latest_id]).exclude(status__in=FINISHED).exists()
    ):
        raise Conflict("Only a finished run can be forked, or both might do the same work. Cancel it first.")
    if Run.objects.filter(id=run.id, origin=Origin.COMPENSATION).exists():
        raise Conflict("A compensation cannot be forked. Retry it instead.")
    earlier = Run.objects.filter(source_id=run.id, origin=Origin.FORK).values_list("id", flat=True).last()
    if earlier and effects != "repeat":
        raise Conflict(
            f"This run was already forked as {earlier}, whose effects another fork could do again. "
            "Fork that run instead, or choose to repeat them."
        )
    calls = sorted(run.calls.filter(lost=False).defer("result", "error"), key=position)
    if call_id not in (ids := [call.id for call in calls]):
        raise Invalid("call", "this run has no such call")
    kept = [call for call in calls[: ids.index(call_id)] if call.state in ENDED]
    at_stake = [call for call in set(calls) - set(kept) if _may_have_happened(call)]
    if at_stake and effects != "repeat":
        names = ", ".join(sorted(map(str, at_stake))[:20])
        if effects is None:
            raise Conflict(f"The fork would do these again: {names}. Choose to reuse or to repeat them.")
        if any(call.state not in ENDED for call in at_stake):
            raise Conflict(f"Not all of these have a result to reuse: {names}. Resolve them, or repeat them.")
        for call in at_stake:
            call.skippable = True  # the steps before them are to run again
        kept += at_stake
    # By its records, since the run that undoes them may not have begun yet.
    undone = run.status != Status.SUCCEEDED and run.calls.filter(kind=COMPENSATION).exists()
    if undone and any(call.kind == COMPENSATION or _may_have_happened(call) for call in kept):
        raise Conflict("This run's effects were undone, so a fork cannot keep them. Fork before the first.")

    new = queries.NewRun.like(
        run,
        input=run.input,
        source_id=run.id,
        origin=Origin.FORK,
        revision=1,
        started_by_id=started_by or run.started_by_id,
    )
    started = queries.start_run(new)
    assert started
    Run.objects.filter(id=run.id).update(retryable=False)  # or both would go on to the same effects
    kept += _given_up(run, kept, calls[ids.index(call_id)])
    kept.sort(key=position)
    copies = dict(zip([call.id for call in kept], sorted(new_id() for _ in kept), strict=True))
    for call in kept:
        call.id, call.run_id, call.result, call.error = copies[call.id], started.id, "null", ""
    Call.objects.bulk_create(kept, batch_size=500)
    queries.copy_outcomes(copies)
    return started.id
