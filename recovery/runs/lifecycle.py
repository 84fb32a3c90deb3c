"""Failing, cancelling and retrying a run. A parent and its child affect each other only through deadlines."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar
from uuid import UUID

from django.db.models import BigIntegerField, Max, Min, QuerySet
from django.db.models.functions import Cast
from django.dispatch import Signal
from django.utils import timezone

from recovery.base import retry
from recovery.base.transactions import transition
from recovery.deadlines import pubsub
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.errors import Conflict, NotFound, RunFailed, storable
from recovery.ids import parse_id
from recovery.models import (
    ATTEMPTED,
    COMPENSATION,
    ENDED,
    FINISHED,
    LATEST_NUMBER,
    NEXT_NUMBER,
    Call,
    CallState,
    Closure,
    Origin,
    Run,
    Status,
)
from recovery.runs import queries, stragglers
from recovery.runs.causes import open_actions
from recovery.runs.child_aftermath import child_aftermath
from recovery.runs.failures import was_refused
from recovery.runs.history import position
from recovery.runs.run_causes import descendant_causes
from recovery.runs.waits import (
    TIMEOUT,
    WAIT_DUE,
    WAIT_KINDS,
    WaitKind,
    fail_wait,
    make_later_calls_skippable,
    remove_from_history,
    resolve_wait,
    withdraw_waits,
)

R = TypeVar("R", Run, Run | None)

# Sent with `run`, in the transaction in which it fails, is cancelled or is blocked.
run_stopped = Signal()

_ABANDONED = "Its parent no longer waits for it."


def end_run(run: Run, status: Status, reason: str, *, by_its_worker: bool = False, **details: object) -> None:
    """Fail or cancel an unfinished run whose lock the caller holds."""
    if run.attempt_id:
        queries.release_run(run.id, run.attempt_id, status, Closure(status))
        if not by_its_worker and (run.parent_call_id or run.calls.filter(kind=COMPENSATION).exists()):
            stragglers.add(run.attempt_id, run.id, run.workspace_id, f"a step that {run.worker} was running")
    Run.objects.filter(id=run.id).update(
        status=status, stop_reason=storable(reason), finished_at=timezone.now(), **details
    )
    run.refresh_from_db()
    withdraw_waits(run.calls.all())
    run_stopped.send(Run, run=run)
    queries.free_slots(run.id)
    disarm(queries.WAKE, run.id)
    if run.parent_call_id:
        arm(REPORT, run.id, workspace=run.workspace_id)
    pubsub.publish(run.id)


def follow_continuations(run_id: UUID, load: Callable[[UUID], R]) -> R:
    """Load a run, or the latest that continues it. It may start over again while `load` waits."""
    run = load(run_id)
    while run and run.status == Status.SUCCEEDED and (latest := run.latest_id) != run.id:
        run = load(latest)
    return run


def lock_latest(run_id: UUID) -> Run | None:
    """Lock the run, or the latest that continues it. The first of a chain may have been pruned."""
    asked = Run.objects.only("source_id", "origin").filter(id=run_id).first() or Run(id=run_id)
    return follow_continuations(asked.latest_id, queries.lock_run)


def _found(run: Run | None, workspace: str | None) -> Run:
    if run is None or workspace not in (None, run.workspace_id):
        raise NotFound("There is no such run.")
    return run


@transition
def cancel_run(run_id: UUID | str, *, by: str = "", workspace: str | None = None) -> bool:
    """Cancel a run. False if it was cancelled already. Raises `Conflict` if it has succeeded or failed."""
    run = _found(lock_latest(parse_id(run_id, "run")), workspace)
    if run.status not in FINISHED:
        end_run(run, Status.CANCELLED, f"Cancelled by {by}." if by else "Cancelled.")
        return True
    if run.status != Status.CANCELLED:
        raise Conflict(f"This run has already {run.status}.", winner={"status": run.status})
    return False


@transition
def retry_run(run_id: UUID | str) -> list[Call]:
    """Resume a failed run or a stopped compensation. Returns the calls that failed it, to be made again."""
    run = _found(queries.lock_run(parse_id(run_id, "run")), None)
    if not run.can_be_retried:
        has_failed = run.status == Status.FAILED
        why = "was failed on purpose, compensated or forked" if has_failed else f"is {run.status}"
        for action in open_actions().filter(run=run)[:1] if run.status == Status.BLOCKED else ():
            choices = ", ".join(action.resolutions)
            where = f"POST /api/v1/recovery-actions/{action.id}/resolve"
            raise Conflict(
                f"This run is blocked until someone decides how it goes on. Resolve its recovery action with "
                f"one of {choices}: by `bide runs resolve {run.id} CHOICE`, in the admin, or at {where}.",
                recovery_action_id=action.id,
            )
        raise Conflict(f"Only a run that failed on an error can be retried, and this one {why}.")
    failed = _failed_by(run)
    # The flow had come to everything on record, as it has when it parks.
    Run.objects.filter(id=run.id).update(parked_number=Cast(NEXT_NUMBER, BigIntegerField()))
    _reopen_withdrawn(run, _last_before_failure(run, failed))
    again = calls_to_retry(run)
    if again:
        make_later_calls_skippable(min(again, key=position))
    for call in again:
        _make_again(call)
    Run.objects.filter(id=run.id).update(
        status=Status.WAITING,
        finished_at=None,
        traceback="",
        retryable=False,
        failed_call_id=None,
        failed_siblings=None,
    )
    queries.wake_run(run.id)
    return again


def _failed_by(run: Run) -> QuerySet[Call]:
    # A compensation goes on past each undoing that fails, so all of those failed it.
    failed = run.calls.filter(state=CallState.FAILED)
    if run.origin != Origin.COMPENSATION:
        failed = failed.filter(id__in=[run.failed_call_id, *(run.failed_siblings or ())])
    return failed


def calls_to_retry(run: Run) -> list[Call]:
    return [call for call in _failed_by(run) if was_refused(call) or call.kind in (*ATTEMPTED, CHILD.name)]


def _make_again(call: Call) -> None:
    if was_refused(call):
        call.delete()  # nothing came of it, so replay begins it anew
        return
    retry.resume(call)
    call.state = CallState.WAITING if call.kind == CHILD.name else CallState.READY
    call.due_at = None
    call.save(update_fields=["state", "due_at", "attempts", "stop_reason"])
    if call.kind == CHILD.name:
        arm(RETRY_CHILD, call.id, workspace=call.workspace_id)


def _last_before_failure(run: Run, failed: QuerySet[Call]) -> int:
    """The number after which the flow may have cancelled calls because of its failure, as a TaskGroup does.

    If its own code raised, that came after whatever else the flow did, though an effect may settle later.
    """
    if first := failed.aggregate(at=Min(LATEST_NUMBER))["at"]:
        return int(first)
    made = run.calls.filter(cancelled=False)
    seen = made.filter(state__in=ENDED).exclude(kind="effect")
    return max(made.aggregate(at=Max("number"))["at"] or 0, seen.aggregate(at=Max(LATEST_NUMBER))["at"] or 0)


def _reopen_withdrawn(run: Run, since: int) -> None:
    """Reopen what the failure withdrew. `withdrawn_work` decides about each wait that is made ready."""
    cancelled = run.calls.alias(latest=LATEST_NUMBER).filter(cancelled=True, latest__gt=since)
    # These keep their place, since the flow may have given them up for a reason of its own, and gone on.
    answers = cancelled.filter(kind__in=["signal", "approval"], lost=False)
    answers.update(state=CallState.READY, cancelled=False, skippable=True, due_at=None)
    cancelled.update(cancelled=False)
    withdrawn = run.calls.filter(state=CallState.WITHDRAWN, lost=False, cancelled=False)
    # A step may have used up its attempts before the flow, which had not seen that yet, cancelled it.
    withdrawn.filter(kind="step").exclude(stop_reason="").update(attempts=0, stop_reason="")
    _cancel_children_now(withdrawn)
    outside = [kind.name for kind in WAIT_KINDS.values() if kind.aftermath]
    withdrawn.filter(kind__in=[*ATTEMPTED, *outside]).update(state=CallState.READY, due_at=None)
    for wait in withdrawn.filter(kind__in=["signal", "approval"]):
        remove_from_history(wait, "withdrawn")
    for timer in withdrawn.filter(kind="timer"):
        # A sleep keeps its end. A timeout begins anew, or the retried call would be given up at once.
        moved = timezone.now() - timer.created_at if timer.summary == TIMEOUT else timedelta(0)
        times = {"created_at": timer.created_at + moved, "due_at": timer.due_at and timer.due_at + moved}
        withdrawn.filter(id=timer.id).update(state=CallState.WAITING, settled_at=None, **times)
        arm(WAIT_DUE, timer.id, times["due_at"], workspace=run.workspace_id)


def _cancel_children_now(withdrawn: QuerySet[Call]) -> None:
    """Cancel the withdrawn children ahead of their deadlines, or a prompt retry takes them as under way."""
    children = Run.objects.filter(parent_call_id__in=withdrawn.filter(kind=CHILD.name).values("id"))
    for child in children.exclude(status__in=FINISHED).select_for_update(no_key=True, skip_locked=True):
        end_run(child, Status.CANCELLED, _ABANDONED)


@deadline("run.report")
def REPORT(key: str) -> None:
    """Give a finished child's result to its parent. The child is only read."""
    child = Run.objects.filter(id=key, status__in=FINISHED).first()
    if child is None or child.parent_call_id is None:
        return
    if child.status == Status.SUCCEEDED:
        resolve_wait(child.parent_call_id, child.result)
    else:
        fail_wait(child.parent_call_id, failure_of(child))


def failure_of(run: Run) -> RunFailed:
    verb = "failed" if run.status == Status.FAILED else "was cancelled"
    return RunFailed(f"The run {run} {verb}. {run.stop_reason}", status=run.status)


def _child_of(wait_id: str) -> Run | None:
    child_id = Run.objects.filter(parent_call_id=wait_id).values_list("id", flat=True).first()
    return lock_latest(child_id) if child_id else None


@deadline("run.cancel_child")
def CANCEL_CHILD(key: str) -> None:
    child = _child_of(key)
    if child and child.status not in FINISHED:
        end_run(child, Status.CANCELLED, _ABANDONED)


@deadline("run.retry_child")
def RETRY_CHILD(key: str) -> None:
    child = _child_of(key)
    if not Call.objects.filter(id=key, state=CallState.WAITING).exists():
        return
    if child is None:
        fail_wait(
            UUID(key), RunFailed("Its child run was pruned, or belongs to the run that it was forked from.")
        )
    elif child.status == Status.FAILED and child.retryable:
        retry_run(child.id)
    elif child.status in FINISHED:
        arm(REPORT, child.id, workspace=child.workspace_id)


def _abandon_child(wait_id: UUID, state: CallState) -> None:
    arm(CANCEL_CHILD, wait_id, workspace=Call.objects.only("workspace").get(id=wait_id).workspace_id)


CHILD = WaitKind(
    "child", abandoned=_abandon_child, aftermath=child_aftermath, brings_answer=True, causes=descendant_causes
)
