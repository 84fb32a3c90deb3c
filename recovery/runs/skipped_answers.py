"""A replay that passes over a recorded answer, as when the flow has read a row that has since changed."""

from typing import Any

from recovery.claims.recovery_actions import ActionKind
from recovery.models import ENDED, Call, CallState, RecoveryAction
from recovery.runs.blocks import FAIL, retry_or_fail
from recovery.runs.failures import was_refused
from recovery.runs.halts import Diverged
from recovery.runs.history import Record
from recovery.runs.outside_reads import RunWarning
from recovery.runs.waits import WAIT_KINDS
from recovery.values import shown


def is_answer(record: Record) -> bool:
    """Whether the call holds an answer. An open task counts: it may have votes, or be decided meanwhile."""
    kind = WAIT_KINDS.get(record.kind)
    if kind is None or record.skippable or was_refused(record):
        return False
    if kind.asks_people:
        return record.state not in (None, CallState.WITHDRAWN)
    return kind.brings_answer and record.state in ENDED


def _described(answer: Record) -> str:
    """The answer and its outcome, so that a rejection, whose wait succeeded, is not read as an approval."""
    said = answer.state or ""
    if WAIT_KINDS[answer.kind].asks_people and answer.state == CallState.SUCCEEDED:
        result = shown(answer.result)
        said = f"{result['outcome']} by {result.get('by') or 'a rule'}"
    return f"{answer.kind} {answer} ({said})"


def skipped_answer_halt(answer: Record, instead: str, cause: str) -> Diverged:
    reason = f"On replay the flow passed over the recorded {_described(answer)}, and {instead}. {cause}"
    facts = {"passed_over": _described(answer), "instead": instead, "cause": cause}
    return Diverged(reason, SKIPPED_ANSWER, answer.id, facts)


def dropped_answer_warning(answer: Record, how: str) -> RunWarning:
    return RunWarning("dropped", f"After a deploy, the flow {how} without the recorded {_described(answer)}.")


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    if resolution == "go_on":
        Call.objects.filter(id=action.subject).update(skippable=True)
    retry_or_fail(action, resolution, result)


SKIPPED_ANSWER = ActionKind(
    "skipped_answer",
    {
        "retry": "The data or the code has been put right. Replay it.",
        "go_on": "Go on, even if the flow never uses this answer.",
        **FAIL,
    },
    _apply_resolution,
    holds_run=True,
)
