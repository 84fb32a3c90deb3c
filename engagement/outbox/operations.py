"""Finding, cancelling and resending outbox messages, and resolving an unknown send."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from engagement.models import UNSENT, Endpoint, Message, State
from engagement.outbox import lifecycle
from engagement.outbox.dispatch import CLAIMS, SEND, UNKNOWN_SEND, schedule
from engagement.suppressions import store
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


def _locked(message_id: UUID) -> Message:
    message = CLAIMS.lock(message_id)
    if message is None:
        raise NotFound("There is no such message.")
    return message


@transition
def redispatch(message_id: UUID, by: str = "") -> None:
    """Resend a failed or unknown message with fresh attempts. It keeps its id, and so its Message-ID."""
    message = _locked(message_id)
    if message.state not in (State.FAILED, State.UNKNOWN):
        raise Conflict(f"Only a failed or unknown message can be sent again, and this is {message.state}.")
    if action := open_action(message):
        recovery_actions.resolve(action.id, "resend", version=action.version, by=by)
    else:
        _resend(message)


def can_try_now(message: Message) -> bool:
    return message.state == State.SUPPRESSED or (message.state == State.SCHEDULED and message.attempts > 0)


@transition
def try_now(message_id: UUID) -> None:
    """Bring a retry forward, or send a suppressed message whose suppression has been lifted."""
    message = _locked(message_id)
    if not can_try_now(message):
        raise Conflict(
            f"Only a retrying or suppressed message can be tried now, and this is {message.state}."
        )
    if why := obstacle(message):
        raise Conflict(why)
    if message.state == State.SUPPRESSED:
        _resend(message)
    elif message.due_at > timezone.now():
        schedule(message, timezone.now())
    else:
        raise Conflict("It is due already, and waits for an io worker or for other sends to its server.")


def obstacle(message: Message) -> str:
    """Why an attempt would be certain to send nothing, with the way out. Empty if it may work."""
    if store.for_message(message):
        return "Its address is suppressed. Lift that first, under Suppressions."
    if message.channel == "webhook" and "://" not in message.recipient:
        endpoint = Endpoint.objects.filter(workspace_id=message.workspace_id, name=message.recipient).first()
        if endpoint is None:
            return f"Its endpoint {message.recipient} has been deleted. Add one with that name first."
        if not endpoint.enabled:
            return f"Its endpoint {endpoint} is switched off. Switch it on first."
    return ""


def end_if_suppressed(message: Message) -> bool:
    """End a message that this transaction has just queued, if its address is suppressed."""
    if found := store.for_message(message):
        lifecycle.end_suppressed(message, found)
        disarm(SEND, message.id)
    return found is not None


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
