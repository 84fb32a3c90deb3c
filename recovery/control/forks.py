"""Forks: a new run that copies a finished one's history up to a call, and goes on from there."""

from typing import Any, Literal
from uuid import UUID

from django.db.models import Q

from recovery.base.text import listed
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
from recovery.runs.history import EFFECT_KINDS, latest_number, position
from recovery.runs.lifecycle import lock_latest
from recovery.runs.rivals import branches_path, races_of

Effects = Literal["reuse", "repeat"]

_HARMLESS = {*DISPOSABLE, "signal", "approval", "tool_approval"}  # to do again
_MOST_NAMED = 20


def _may_have_happened(call: Call) -> bool:
    if was_refused(call):
        return False
    # Each fails or is withdrawn only after saying that nothing happened.
    if call.kind in EFFECT_KINDS:
        return call.state not in (CallState.FAILED, CallState.WITHDRAWN)
    if call.kind == "step":  # these are safe to repeat only within one run
        return call.summary == WRITTEN or (
            call.name in ("start", "start_many", "signal") and call.state != CallState.FAILED
        )
    # A callback's answer goes with its link, which is written once.
    return call.kind not in _HARMLESS or (call.correlation or "").startswith(RESERVED)


def _path_of(race: Call) -> str:
    return branches_path(race.branch, race.name, race.count)


def _given_up(run: Run, kept: list[Call], at: Call) -> list[Call]:
    """The calls that had lost a race or been cancelled by then. A replay goes as far as they did."""
    races = {_path_of(call) for call in kept if call.kind == "race"}
    return [
        call
        for call in run.calls.filter(Q(lost=True) | Q(cancelled=True)).defer("result", "error")
        if (
            any(path.rpartition(".")[0] in races for path in call.races or ())
            if call.lost
            else latest_number(call) < (at.number or 0)
        )
    ]


def _losers_at_stake(run: Run, races: list[Call]) -> list[Call]:
    """What the losing branches of these races may have done outside, such as start a child or a launch."""
    winners = {_path_of(race): str(int(race.result) + 1) for race in races}

    def has_lost(call: Call) -> bool:
        branches = (path.rpartition(".") for path in races_of(call))
        return any(race in winners and number != winners[race] for race, _, number in branches)

    unused = _HARMLESS - {"step"}  # the flow took no answer from a loser
    lost = run.calls.filter(lost=True).exclude(kind__in=unused).defer("result", "error")
    return [call for call in lost if has_lost(call) and _may_have_happened(call)]


def _refuse_repeats_in_chain(run: Run) -> None:
    """A fork starts over where its source did, so it would do all that the runs after that one did."""
    chain = run.chain.values("id")
    if earlier := Run.objects.filter(source_id__in=chain, origin=Origin.FORK).only("id").last():
        raise Conflict(
            f"This run was already forked as {earlier.id}, whose effects another fork could do again. "
            "Fork that run instead, or choose to repeat them."
        )
    later = Call.objects.filter(run__in=run.successors).defer("result", "error")
    if call := next(filter(_may_have_happened, later.iterator()), None):
        raise Conflict(
            f"This run started over, and a fork would do the later runs' effects again, such as {call} in "
            f"{call.run_id}. Fork the latest, {run.latest_id}, instead, or choose to repeat them."
        )


def _reused(at_stake: list[Call], effects: Effects | None) -> list[Call]:
    """Those of these calls that the fork keeps, although they are not before the chosen one."""
    if not at_stake or effects == "repeat":
        return []
    names = listed(sorted(map(str, at_stake)), _MOST_NAMED)
    if effects is None:
        raise Conflict(f"The fork would do these again: {names}. Choose to reuse or to repeat them.")
    if any(call.state not in ENDED for call in at_stake):
        raise Conflict(f"Not all of these have a result to reuse: {names}. Resolve them, or repeat them.")
    for call in at_stake:
        call.skippable, call.lost = True, False  # the steps before them, and their races, are to run again
    return at_stake


@transition
def fork_run(run_id: UUID, call_id: UUID, *, effects: Effects | None = None, started_by: Any = None) -> UUID:
    """Fork a run at a call. If effects came at or after it, `effects` says to `reuse` or `repeat` them."""
    latest = lock_latest(run_id)  # which a retry, and any other fork in the chain, locks too
    # No transition waits for a second run's lock. If it is held, this one is tried again.
    run = Run.objects.select_for_update(no_key=True, nowait=True).defer("result").filter(id=run_id).first()
    if run is None or latest is None or latest.status not in FINISHED:
        raise Conflict("Only a finished run can be forked, or both might do the same work. Cancel it first.")
    if run.origin == Origin.COMPENSATION:
        raise Conflict("A compensation cannot be forked. Retry it instead.")
    if effects != "repeat":
        _refuse_repeats_in_chain(run)
    calls = sorted(run.calls.filter(lost=False).defer("result", "error"), key=position)
    if call_id not in (ids := [call.id for call in calls]):
        raise Invalid("call", "this run has no such call")
    kept = [call for call in calls[: ids.index(call_id)] if call.state in ENDED]
    again = set(calls) - set(kept)
    races = [call for call in again if call.kind == "race" and call.state == CallState.SUCCEEDED]
    kept += _reused([*filter(_may_have_happened, again), *_losers_at_stake(run, races)], effects)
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
    Run.objects.filter(id=latest.id).update(retryable=False)  # or both would go on to the same effects
    kept += _given_up(run, kept, calls[ids.index(call_id)])
    kept.sort(key=position)
    copies = dict(zip([call.id for call in kept], sorted(new_id() for _ in kept), strict=True))
    for call in kept:
        call.id, call.run_id, call.result, call.error = copies[call.id], started.id, "null", ""
    Call.objects.bulk_create(kept, batch_size=500)
    queries.copy_outcomes(copies)
    return started.id
