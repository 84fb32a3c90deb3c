"""Finding, cancelling and resending outbox messages, and resolving an unknown send."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from engagement.models import UNSENT, Message, State
from engagement.outbox import lifecycle
from engagement.outbox.dispatch import CLAIMS, SEND, UNKNOWN_SEND, schedule
from recovery.base import retry
from recovery.base.transactions import transition
from recovery.claims import recovery_actions
from recovery.deadlines.arm import disarm
from recovery.errors import Conflict, NotFound
from recovery.models import ActionState, RecoveryAction


def messages_about(*subjects: object) -> QuerySet[Message]:
    return Message.objects.filter(about__in=[str(subject) for subject in subjects]).order_by("id")


@transition
def cancel_unsent(messages: QuerySet[Message], why: str = "It was cancelled.") -> int:
    """Cancel scheduled messages and count them. An attempt in flight goes on, but is not retried."""
    cancelled = []
    for message in messages.filter(state__in=UNSENT).order_by("id").select_for_update(no_key=True):
        if message.state == State.SENDING:
            message.withdrawn = True
            lifecycle.save(message)
        else:
            lifecycle.end(message, State.CANCELLED, why)
            cancelled.append(message.id)
    disarm(SEND, *cancelled)
    return len(cancelled)


@transition
def redispatch(message_id: UUID, by: str = "") -> None:
    """Resend a failed or unknown message with fresh attempts. It keeps its id, and so its Message-ID."""
    message = CLAIMS.lock(message_id)
    if message is None:
        raise NotFound("There is no such message.")
    if message.state not in (State.FAILED, State.UNKNOWN):
        raise Conflict(f"Only a failed or unknown message can be sent again, and this is {message.state}.")
    if action := open_action(message):
        recovery_actions.resolve(action.id, "resend", version=action.version, by=by)
    else:
        _resend(message)


def open_action(message: Message) -> RecoveryAction | None:
    return RecoveryAction.objects.filter(
        subject=str(message.id), kind=UNKNOWN_SEND, state=ActionState.OPEN
    ).first()


def _resend(message: Message) -> None:
    retry.resume(message)
    message.ended_at = message.reviewed_at = None
    message.withdrawn = False
    schedule(message, timezone.now())
    lifecycle.log(message)


def _apply(action: RecoveryAction, resolution: str, result: Any) -> None:
    message = Message.objects.get(id=action.subject)
    message.reviewed_at = timezone.now()
    if resolution == "resend":
        _resend(message)
    elif resolution == "arrived":
        lifecycle.end(message, State.SENT, "An operator found that it had arrived.")
    else:
        lifecycle.save(message)


recovery_actions.ActionKind(
    UNKNOWN_SEND,
    {
        "arrived": "It arrived. Mark it as sent.",
        "resend": "Send it again, at the risk of a second copy.",
        "dismiss": "Leave it unknown, and send nothing.",
    },
    _apply,
    lock=lambda action: CLAIMS.lock(action.subject),
)
