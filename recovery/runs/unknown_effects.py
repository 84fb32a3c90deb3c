"""An effect whose outcome is unknown: how it gets to review, and what the reviewer's choice does."""

from typing import Any
from uuid import UUID

from django.dispatch import receiver
from django.utils import timezone

from recovery.claims.claim import Claims
from recovery.claims.recovery_actions import ActionKind, add_evidence
from recovery.models import FINISHED, Call, CallState, RecoveryAction, Run, Status
from recovery.runs import queries
from recovery.runs.blocks import FAIL, retry_or_fail, unblock
from recovery.runs.context import key_of
from recovery.runs.definitions import EFFECT_STEPS, FLOWS
from recovery.runs.lifecycle import run_stopped
from recovery.runs.waits import lock_wait
from recovery.values import JSON, Codec

EXTERNAL_EFFECT = "redeemed call"  # the name of an effect that an outside agent makes, and no worker
_RUN_AGAIN = "It did not happen. Run it again."


def mark_unknown(call: Call, why: str, error: str = "") -> None:
    """Send an effect to its check or review. The caller holds the run's lock, and has cleared the claim."""
    facts = {
        "effect": str(call),
        "arguments": call.summary,
        "attempt": call.attempts,
        "idempotency_key": key_of(call, call.run_id, call.run.key_seed),
        "last_heartbeat": call.heartbeat_at,
        "error": error or why,
    }
    add_evidence(call.id, "attempt", facts, workspace=call.workspace_id)
    if call.has_check and call.run.status not in FINISHED:
        call.state = CallState.CHECKING
        call.save()
    else:
        send_to_review(call, why)


def send_to_review(call: Call, why: str) -> None:
    call.state, call.stop_reason = CallState.UNKNOWN, f"The outcome of the effect {call} is unknown. {why}"
    call.save()
    UNKNOWN_EFFECT.open(call.id, call.stop_reason, workspace=call.workspace_id, run_id=call.run_id)


def _lapsed(call: Call, attempt_id: UUID) -> None:
    outside = call.name == EXTERNAL_EFFECT
    mark_unknown(call, "It was never reported." if outside else "Its worker stopped before it reported.")
    queries.wake_run(call.run_id)


EFFECTS = Claims(Call, "effect.claim", _lapsed, lock=lock_wait)


@receiver(run_stopped)
def _review_unchecked(run: Run, **_: Any) -> None:
    if run.status in FINISHED:
        for call in run.calls.filter(state=CallState.CHECKING):
            send_to_review(call, "Its run ended before its check could ask.")


def _result_codec(call: Call) -> Codec:
    """The result codec of the effect of this name. Where modules share the name, the flow's own is meant."""
    named = [step for step in EFFECT_STEPS.values() if step.name == call.name]
    flow = FLOWS.get(call.run.flow)
    own = [step for step in named if flow and step.function.__module__ == flow.function.__module__]
    return (own or named)[0].result if len(own or named) == 1 else JSON


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    call = Call.objects.select_related("run").get(id=action.subject)
    over = call.run.status in FINISHED
    if resolution == "fail":
        if over:  # a retry would block on this effect, with no action left to resolve
            Run.objects.filter(id=call.run_id).update(retryable=False)
        else:
            retry_or_fail(action, resolution, result)
        return
    if resolution == "happened":
        call.state, call.result = CallState.SUCCEEDED, _result_codec(call).encode(result, "result")
    else:
        call.state = CallState.WITHDRAWN if over else CallState.READY
    call.settled_at, call.stop_reason = timezone.now(), ""
    call.save()
    unblock(call.run_id)


def _reworded(action: RecoveryAction) -> dict[str, str]:
    texts = _where_nothing_may_run(action)
    if action.evidence.filter(kind="late_result").exists():
        caution = "Take care: an attempt has since reported success, as the evidence shows."
        texts["not_happened"] = f"{texts.get('not_happened', _RUN_AGAIN)} {caution}"
    return texts


def _where_nothing_may_run(action: RecoveryAction) -> dict[str, str]:
    """The resolutions' texts where they may run nothing: in an ended run, an async flow or an agent."""
    run = action.run
    if run is None or run.status not in FINISHED:
        if Call.objects.filter(id=action.subject, name=EXTERNAL_EFFECT).exists():
            return {"not_happened": "It did not happen. Bide calls nothing: the agent may try again."}
        if run and run.flow in FLOWS and FLOWS[run.flow].is_async:
            unless = "If the flow has cancelled it meanwhile, the flow goes on without it instead."
            return {"not_happened": f"{_RUN_AGAIN} {unless}"}
        return {}
    if run.can_be_retried:
        return {
            "happened": "It happened. Record the result given, which a retry of the run will use.",
            "not_happened": "It did not happen. Nothing runs now: it is run again only if you retry the run.",
            "fail": "Leave the outcome unknown. The run can then not be retried.",
        }
    ended = "was cancelled" if run.status == Status.CANCELLED else f"has {run.status}"
    return {
        "happened": f"It happened. Record the result given. The run {ended}, so it does not go on.",
        "not_happened": f"It did not happen. The run {ended}, so the effect is not run again.",
        "fail": f"Leave the outcome unknown. The run {ended}, and stays so.",
    }


UNKNOWN_EFFECT = ActionKind(
    "unknown_effect",
    {
        "happened": "It happened. Go on with the result given.",
        "not_happened": _RUN_AGAIN,
        **FAIL,
    },
    _apply_resolution,
    takes_result=["happened"],
    reworded=_reworded,
    result_codec=lambda action: _result_codec(Call.objects.select_related("run").get(id=action.subject)),
)

CONTRADICTION = ActionKind(
    "contradicted_effect",
    {"acknowledge": "It has been put right outside Bide. Change nothing here."},
    lambda action, resolution, result: None,
)
