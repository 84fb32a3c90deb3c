"""Effects: claimed before they run, and so run at most once."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.retry import Retry
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim
from recovery.claims.recovery_actions import add_evidence
from recovery.deadlines.arm import arm
from recovery.errors import Misuse, NotApplied, describe, storable
from recovery.ids import new_id
from recovery.models import FINISHED, Call, CallState, Evidence
from recovery.runs import queries
from recovery.runs.attempts import AttemptResult, invoke
from recovery.runs.calls import call_result
from recovery.runs.definitions import Effect
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Lease, Record
from recovery.runs.monitor import unmonitored
from recovery.runs.replay import Branch, Replay, current_branch
from recovery.runs.steps import apply_outcome, report_mutation
from recovery.runs.unknown_effects import CONTRADICTION, EFFECTS, mark_unknown, send_to_review
from recovery.runs.waits import WAIT_DUE
from recovery.values import shown


@unmonitored
def run_effect(step: Effect, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, arguments = current_branch(f"The effect {step.name}"), step.arguments(args, kwargs)
    record = match_effect(branch, step.name, arguments)
    if is_due(record):
        record.summary = storable(json.dumps(json.loads(arguments), ensure_ascii=False))
        attempt(branch, record, step, partial(step.function, *args, **kwargs))
        report_mutation(branch, step, arguments, args, kwargs)
    if record.state == CallState.CHECKING:
        check_outcome(branch.replay, record, step, step.check and partial(step.check, *args, **kwargs))
    return call_result(branch, record, step.result)


def match_effect(branch: Branch, name: str, arguments: str) -> Record:
    if branch.races:
        raise Misuse(f"The effect {name} cannot be called in a race: a loser could not take it back.")
    return branch.match_call("effect", name, arguments)


def is_due(effect: Record | Call) -> bool:
    """Whether the effect is untried, or is known not to have happened and may be tried again."""
    return effect.state in (None, CallState.READY)


def attempt(
    branch: Branch,
    record: Record,
    step: Effect,
    function: Callable[[], Any],
    guard: Callable[[], bool] = lambda: True,
) -> bool:
    """Claim the effect, run it and settle it. `guard` is asked in the claim's transaction, and may refuse."""
    branch.before_effect(record)
    replay = branch.replay
    replay.before_work()
    claim = replay.checkpoint(partial(_claim, replay, record, step, new_id(), guard))
    if claim is None:
        return False
    settle = partial(settle_effect, replay.lease, claim, record.attempts + 1, step.policy.retry)
    with EFFECTS.renewed(claim):
        ended = invoke(
            record,
            function,
            step.result,
            step.policy.timeout,
            late=lambda ended: persistently(lambda: settle(ended)),
        )
        call = replay.write(lambda: settle(ended))
    if call is None:
        replay.abort(HistoryChanged())
    _refresh(record, call)
    return True


def _claim(
    replay: Replay, record: Record, step: Effect, attempt_id: UUID, guard: Callable[[], bool]
) -> Claim | None:
    replay.fence()
    call = Call.objects.filter(id=record.id).first()
    if call and call.attempt_id == attempt_id:  # this very claim committed, and its reply was lost
        return Claim(call.id, attempt_id, call.workspace_id, conf().lease)
    if call and call.state != CallState.READY:
        raise HistoryChanged
    if not guard():
        return None
    call = call or Call(
        id=record.id,
        run_id=replay.lease.run_id,
        workspace_id=replay.lease.workspace,
        **{
            name: getattr(record, name) for name in ("branch", "name", "count", "kind", "digest", "checksums")
        },
    )
    call.state, call.has_check, call.due_at = CallState.RUNNING, step.check is not None, None
    call.summary = record.summary
    claim = EFFECTS.take(call, conf().lease, attempt_id=attempt_id)
    call.save()
    return claim


@transition
def settle_effect(
    lease: Lease | None, claim: Claim, number: int, retry: Retry, ended: AttemptResult
) -> Call | None:
    """Save an attempt's outcome under the effect's own claim, whatever has become of the run's lease.

    Returns the call if both are still held. An effect made outside any worker has no lease.
    """
    call = EFFECTS.settle(claim)
    if call is None:
        _keep_as_evidence(claim, number, ended)
        return None
    if ended.error is None or isinstance(ended.error, NotApplied):
        _save_outcome(call, ended, retry)
    elif ended.non_retryable:
        if ended.result != "null":
            returned = {"attempt": number, "result": shown(ended.result)}
            add_evidence(call.id, "returned", returned, workspace=call.workspace_id)
        mark_unknown(call, "It returned, but its result could not be saved.", describe(ended.error))
    else:
        if ended.left_running and call.has_check:
            add_evidence(call.id, "left_running", {"attempt": number}, workspace=call.workspace_id)
        mark_unknown(call, f"It raised {type(ended.error).__name__}.", describe(ended.error))
    if lease and call.run.attempt_id == lease.id:
        return call
    queries.wake_run(call.run_id)  # another worker may have parked on this claim
    return None


def _save_outcome(call: Call, ended: AttemptResult, retry: Retry) -> None:
    apply_outcome(call, ended, retry)
    if call.state == CallState.WAITING and call.run.status in FINISHED:
        call.state = CallState.WITHDRAWN
    call.settled_at = timezone.now()
    call.save()
    if call.state == CallState.WAITING:
        arm(WAIT_DUE, call.id, call.due_at, workspace=call.workspace_id)


def _keep_as_evidence(claim: Claim, number: int, ended: AttemptResult) -> None:
    call = Call.objects.filter(id=claim.key).first()
    if call is None:
        return
    happened = ended.error is None
    data = {"result": shown(ended.result)} if ended.error is None else {"error": describe(ended.error)}
    kind = "late_result" if happened else "late_error"
    add_evidence(call.id, kind, {"attempt": number, **data}, workspace=call.workspace_id)
    undecided = call.state in (CallState.CHECKING, CallState.UNKNOWN) and call.attempts == number
    believed = call.state == CallState.SUCCEEDED and call.attempts == number
    if not undecided and (happened or isinstance(ended.error, NotApplied)) and happened != believed:
        CONTRADICTION.open(
            call.id,
            f"Attempt {number} of the effect {call} has now reported that it "
            f"{'happened' if happened else 'did not happen'}, after the opposite was decided.",
            workspace=call.workspace_id,
            run_id=call.run_id,
        )


def check_outcome(replay: Replay, record: Record, step: Effect, check: Callable[[], Any] | None) -> None:
    """Run the effect's check and save its answer. It is safe to repeat, so the run's lease is enough."""
    ended = AttemptResult(error=Misuse("The effect no longer has a check."))
    if check:
        replay.before_work()
        ended = invoke(record, check, step.result, step.policy.timeout)

    def save() -> Call:
        if replay.aborted:
            raise replay.aborted
        replay.fence()
        call = Call.objects.get(id=record.id)
        if call.state != CallState.CHECKING:
            raise HistoryChanged
        error = ended.error
        said = {"result": shown(ended.result)} if error is None else {"error": describe(error)}
        add_evidence(call.id, "check", said, workspace=call.workspace_id)
        # A "no" proves nothing once an attempt has reported success, or while one may still be under way.
        doubts = Evidence.objects.filter(subject=str(call.id), kind__in=["late_result", "left_running"])
        if ended.error is None or (isinstance(ended.error, NotApplied) and not doubts.exists()):
            _save_outcome(call, ended, step.policy.retry)
        else:
            send_to_review(call, "Its check could not settle the matter.")
        return call

    _refresh(record, replay.checkpoint(save))


def _refresh(record: Record, call: Call) -> None:
    for name in ("state", "result", "error", "attempts", "stop_reason"):
        setattr(record, name, getattr(call, name))
