"""Saving and ending an outbox message. Each function takes a row that its caller has locked."""

from django.utils import timezone

from engagement import metrics
from engagement.models import Message, Reason, Send, State, Suppression
from recovery.errors import storable

# What a transition may change. The content is never written again.
_CHANGING = [
    *("state", "due_at", "ended_at", "reviewed_at", "withdrawn", "last_error", "receipt"),
    *("attempts", "stop_reason", "attempt_id", "claim_expires_at", "heartbeat_at"),
]


def save(message: Message) -> None:
    message.save(update_fields=_CHANGING)


def end(message: Message, state: State, detail: str = "", reason: str = "") -> None:
    """Put a message in a final state. `detail` is a sentence for people, `reason` a code for programs."""
    message.state, message.stop_reason, message.ended_at = state, storable(detail), timezone.now()
    save(message)
    log(message, reason)
    metrics.ENDED.add(message.channel, state)


def end_suppressed(message: Message, by: Suppression) -> None:
    reason = Reason(by.reason)
    end(message, State.SUPPRESSED, f"The address is suppressed: {reason.label.lower()}.", reason)


def log(message: Message, reason: str = "") -> None:
    Send.objects.filter(id=message.id).update(
        status=message.state, reason=reason, detail=message.stop_reason, ended_at=message.ended_at
    )
