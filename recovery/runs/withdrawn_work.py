"""A wait that a failure withdrew, such as a child's, and that the retried flow has reached again.

The retry only marks it as ready. The replay decides, since the flow may give the wait up once more.
"""

from typing import Any
from uuid import UUID

from django.utils import timezone

from recovery.claims.recovery_actions import ActionKind, add_evidence
from recovery.errors import storable
from recovery.ids import new_id
from recovery.models import Call, CallState, RecoveryAction
from recovery.runs.blocks import FAIL, retry_or_fail
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Record
from recovery.runs.replay import Replay
from recovery.runs.waits import WITHDRAWN_WORK, Aftermath, WaitKind, block_wait, remove_from_history

_REPEATED = "repeated"


def reopen(replay: Replay, record: Record, kind: WaitKind) -> None:
    """Give a ready wait its outcome, send it to review, or make its record a new one, to be opened."""

    def decide() -> tuple[str | None, str]:
        replay.fence()
        ready = Call.objects.filter(id=record.id, state=CallState.READY)
        if (wait := ready.first()) is None:
            raise HistoryChanged
        was_opened = bool(wait.summary)  # unless it was cancelled while it was held back
        found = kind.aftermath(wait.id) if kind.aftermath and was_opened else Aftermath()
        if found.result is not None:
            ready.update(state=CallState.SUCCEEDED, result=found.result, settled_at=timezone.now())
            return CallState.SUCCEEDED, ""
        if found.under_way or (found.happened and not _may_repeat(wait)):
            return CallState.UNKNOWN, _send_to_review(wait, found)
        ready.update(state=CallState.WITHDRAWN)
        remove_from_history(wait, _REPEATED if found.happened else "withdrawn")
        return None, ""

    record.state, record.stop_reason = replay.checkpoint(decide)
    if record.state is None:
        record.id, record.created_at, record.skippable = new_id(), timezone.now(), False
        record.result, record.error = "null", ""
    replay.calls.changed_here(record)


def repeats_of(wait: Record, run_id: UUID) -> int:
    """How many times an operator has chosen to have this call made again."""
    earlier = Call.objects.filter(run_id=run_id, branch=wait.branch, count=wait.count, lost=True)
    return earlier.filter(name__startswith=f"{wait.name} ({_REPEATED} ").count()


def _may_repeat(wait: Call) -> bool:
    actions = RecoveryAction.objects.filter(run_id=wait.run_id, kind=WITHDRAWN_WORK, subject=str(wait.id))
    return actions.filter(resolution="repeat").exists()


def _send_to_review(wait: Call, found: Aftermath) -> str:
    said = " ".join(found.happened[:1])
    still = f" It is not over yet: wait for {found.under_way}." if found.under_way else ""
    reason = storable(f"The failure withdrew the {wait.kind} {wait}, which may have acted. {said}{still}")
    facts = {"happened": found.happened, "under_way": found.under_way or None}
    add_evidence(wait.id, WITHDRAWN_WORK, facts, workspace=wait.workspace_id)
    block_wait(wait.id, reason)
    offered = ["look_again" if found.under_way else "repeat", *FAIL]
    _REVIEW.open(wait.id, reason, workspace=wait.workspace_id, run_id=wait.run_id, only=offered)
    return reason


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    if resolution != "fail":
        Call.objects.filter(id=action.subject).update(state=CallState.READY, stop_reason="")
    retry_or_fail(action, resolution, result)


_REVIEW = ActionKind(
    WITHDRAWN_WORK,
    {
        "repeat": "Do it again from the start, with new idempotency keys. What it did may happen twice.",
        "look_again": "See whether it has ended, and what it did.",
        **FAIL,
    },
    _apply_resolution,
)
