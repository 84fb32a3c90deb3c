"""Effects: claimed before they run, and so run at most once."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from recovery.base.compiled_queries import Compiled
from recovery.base.conf import conf
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim
from recovery.claims.recovery_actions import add_evidence
from recovery.deadlines.arm import arm
from recovery.errors import Misuse, NotApplied, storable
from recovery.ids import new_id
from recovery.models import ENDED, FINISHED, Call, CallState, Evidence
from recovery.runs import queries
from recovery.runs.attempts import AttemptResult, invoke
from recovery.runs.branch import DUE, Branch, current_branch
from recovery.runs.calls import call_result
from recovery.runs.definitions import Effect, Policy
from recovery.runs.halts import HistoryChanged, WorkerError
from recovery.runs.history import Lease, Record
from recovery.runs.jobs import send_to_queue
from recovery.runs.monitor import unmonitored
from recovery.runs.replay import Replay
from recovery.runs.shared_effects import IDENTIFYING, claim_shared, settle_shared
from recovery.runs.steps import CallArguments, apply_outcome
from recovery.runs.unknown_effects import CONTRADICTION, EFFECTS, mark_unknown, send_to_review
from recovery.runs.waits import WAIT_DUE
from recovery.values import shown


@unmonitored
def run_effect(step: Effect, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, arguments = current_branch(f"The effect {step.name}"), CallArguments(step, args, kwargs)
    record = match_effect(branch, step.name, arguments.text)
    arguments.keep_for(branch, record)
    while (state := branch.wait(record)) in (*DUE, CallState.CHECKING):
        if state == CallState.CHECKING:
            check_outcome(branch, record, step, step.check and arguments.bind(step.check, record))
            continue
        record.summary = storable(json.dumps(json.loads(arguments.text), ensure_ascii=False))
        if step.queue:
            _send(branch, record, step, arguments)
        elif attempt(branch, record, step, lambda: arguments.bind(step.function, record)):
            arguments.report_mutation(branch)
    return call_result(branch, record, step.result)


def _send(branch: Branch, record: Record, step: Effect, arguments: CallArguments) -> None:
    with branch.turn(record) as granted:
        if granted:
            branch.before_effect(record)
        if granted and not branch.replay.scheduler.current.cancelled:
            branch.replay.before_work()
            send_to_queue(branch, record, step, arguments.bind(step.encode_call, record))


def match_effect(branch: Branch, name: str, arguments: str, kind: str = "effect") -> Record:
    if branch.races:
        raise Misuse(f"The {kind} {name} cannot be called in a race: a loser could not take it back.")
    record = branch.replay.scheduler.current.effect = branch.match_call(kind, name, arguments)
    return record


def attempt(
    branch: Branch,
    record: Record,
    step: Effect,
    bind: Callable[[], Callable[[], Any]],
    guard: Callable[[], bool] | None = None,
) -> bool:
    """Claim the effect, run it and settle it. `guard` is asked in the claim's transaction, and may refuse."""
    replay = branch.replay
    with branch.turn(record) as granted:
        if granted:
            branch.before_effect(record)
        if not granted or replay.scheduler.current.cancelled:
            return False
        replay.before_work()
        function = bind()
        attempt_id, is_usual = new_id(), record.state is None and guard is None

        def take() -> Claim | None:
            has_check = step.check is not None
            shared = claim_shared(replay.lease, record, attempt_id, has_check=has_check) if is_usual else None
            return shared or _claim(replay, record, step, attempt_id, guard)

        if (claim := replay.write(take)) is None:
            return False
        settle = partial(settle_effect, replay.lease, claim, record.attempts + 1, step.policy)

        def save() -> Call | None:
            may_share = is_usual and ended.error is None
            shared = settle_shared(replay.lease, record, claim, ended.result) if may_share else None
            return shared or settle(ended, inline=record.inline)

        with EFFECTS.renewed(claim):
            ended = invoke(
                record,
                function,
                step.result,
                step.policy.timeout,
                late=lambda ended: persistently(lambda: settle(ended)),
            )
            call = replay.write(save)
    if call is None:
        replay.abort(HistoryChanged())
    _refresh(replay, record, call)
    return True


@Compiled
def _saved_call(call_id: UUID) -> QuerySet[Call]:
    return Call.objects.filter(id=call_id).order_by()


@transition
def _claim(
    replay: Replay, record: Record, step: Effect, attempt_id: UUID, guard: Callable[[], bool] | None
) -> Claim | None:
    replay.fence()
    call = _saved_call.first(record.id)
    if call and call.attempt_id == attempt_id:  # this very claim committed, and its reply was lost
        return Claim(call.id, attempt_id, call.workspace_id, conf().lease)
    if call and call.state != CallState.READY:
        raise HistoryChanged
    if guard and not guard():
        return None
    call = call or Call(
        id=record.id,
        run_id=replay.lease.run_id,
        workspace_id=replay.lease.workspace,
        **{name: getattr(record, name) for name in IDENTIFYING},
    )
    call.state, call.has_check, call.due_at = CallState.RUNNING, step.check is not None, None
    call.summary, call.inline = record.summary, False
    claim = EFFECTS.take(call, conf().lease, attempt_id=attempt_id)
    call.save()
    return claim


@transition
def settle_effect(
    lease: Lease | None,
    claim: Claim,
    number: int,
    policy: Policy,
    ended: AttemptResult,
    *,
    inline: bool = False,
) -> Call | None:
    """Save an attempt's outcome under the effect's own claim, whatever has become of the run's lease.

    Returns the call if both are still held. An effect made outside any worker has no lease.
    """
    call = EFFECTS.settle(claim)
    if call is None:
        _keep_as_evidence(claim, number, ended, policy)
        return None
    is_leased = lease is not None and queries.lock_if_held(lease)
    if ended.error is None or _did_not_happen(ended, policy):
        save_outcome(call, ended, policy, inline and is_leased)
    elif ended.non_retryable:
        if ended.result != "null":
            returned = {"attempt": number, "result": shown(ended.result)}
            add_evidence(call.id, "returned", returned, workspace=call.workspace_id)
        mark_unknown(call, "It returned, but its result could not be saved.", ended.shown_error)
    else:
        if ended.left_running and call.has_check:
            add_evidence(call.id, "left_running", {"attempt": number}, workspace=call.workspace_id)
        mark_unknown(call, f"It raised {type(ended.error).__name__}.", ended.shown_error)
    if is_leased:
        return call
    queries.wake_run(call.run_id)  # another worker may have parked on this claim
    return None


def _did_not_happen(ended: AttemptResult, policy: Policy) -> bool:
    """Whether the effect itself raised `NotApplied` or one of `not_applied`, its policy's `no_retry`."""
    return isinstance(ended.error, (NotApplied, *policy.no_retry)) and not (
        ended.non_retryable or ended.left_running
    )


def save_outcome(call: Call, ended: AttemptResult, policy: Policy, inline: bool) -> None:
    apply_outcome(call, ended, policy)
    call.inline = inline and call.state in ENDED
    if call.state == CallState.WAITING and call.run.status in FINISHED:
        call.state = CallState.WITHDRAWN
    call.settled_at = timezone.now()
    call.save()
    if call.state == CallState.WAITING:
        arm(WAIT_DUE, call.id, call.due_at, workspace=call.workspace_id)


def _as_evidence(ended: AttemptResult) -> dict[str, Any]:
    return {"result": shown(ended.result)} if ended.error is None else {"error": ended.shown_error}


def _keep_as_evidence(claim: Claim, number: int, ended: AttemptResult, policy: Policy) -> None:
    call = Call.objects.filter(id=claim.key).first()
    if call is None:
        return
    happened = ended.error is None
    kind = "late_result" if happened else "late_error"
    add_evidence(call.id, kind, {"attempt": number, **_as_evidence(ended)}, workspace=call.workspace_id)
    undecided = call.state in (CallState.CHECKING, CallState.UNKNOWN) and call.attempts == number
    believed = call.state == CallState.SUCCEEDED and call.attempts == number
    if not undecided and (happened or _did_not_happen(ended, policy)) and happened != believed:
        CONTRADICTION.open(
            call.id,
            f"Attempt {number} of the effect {call} has now reported that it "
            f"{'happened' if happened else 'did not happen'}, after the opposite was decided.",
            workspace=call.workspace_id,
            run_id=call.run_id,
        )


def check_outcome(branch: Branch, record: Record, step: Effect, check: Callable[[], Any] | None) -> None:
    """Run the effect's check and save its answer. It is safe to repeat, so the run's lease is enough."""
    replay, ended = branch.replay, AttemptResult(error=Misuse("The effect no longer has a check."))
    if check:
        with branch.turn(record):
            replay.before_work()
            ended = invoke(record, check, step.result, step.policy.timeout)

    def save() -> Call:
        if isinstance(replay.aborted, WorkerError):
            raise replay.aborted
        replay.fence()
        call = Call.objects.get(id=record.id)
        if call.state != CallState.CHECKING:
            raise HistoryChanged
        add_evidence(call.id, "check", _as_evidence(ended), workspace=call.workspace_id)
        # A "no" proves nothing once an attempt has reported success, or while one may still be under way.
        doubts = Evidence.objects.filter(subject=str(call.id), kind__in=["late_result", "left_running"])
        if ended.error is None or (isinstance(ended.error, NotApplied) and not doubts.exists()):
            save_outcome(call, ended, step.policy, record.inline)
        else:
            send_to_review(call, "Its check could not settle the matter.")
        return call

    _refresh(replay, record, replay.checkpoint(save))


def _refresh(replay: Replay, record: Record, call: Call) -> None:
    for name in ("state", "result", "error", "attempts", "stop_reason"):
        setattr(record, name, getattr(call, name))
    replay.calls.changed_here(record)
