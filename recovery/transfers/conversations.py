"""Recording each person's chat with the bot, and linking it to their user."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from recovery.base import retry
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import storable
from recovery.models import Queue
from recovery.transfers import recipients
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import Conversation
from recovery.transfers.teams import client
from recovery.transfers.teams.activities import Activity
from recovery.transfers.teams.responses import CallResult, CallStatus

_RETRY = retry.Retry(attempts=8, first=timedelta(seconds=5))


@transition
def learn(activity: Activity) -> Conversation | None:
    """Save the chat of an authenticated activity, if it is personal: file cards work in no other."""
    sender, chat = activity.sender, activity.conversation
    if chat.conversation_type != "personal" or not (sender.aad_object_id and sender.id and chat.id):
        return None
    seen = {"member_id": sender.id, "chat_id": chat.id, "service_url": activity.service_url}
    facts: dict[str, Any] = seen | {"seen_at": timezone.now()}
    if sender.name:
        facts["name"] = storable(sender.name)[:255]
    if activity.type == "installationUpdate":
        facts["installed"] = not activity.action.startswith("remove")
    elif activity.type == "message":
        facts["installed"] = True
    conversation, _ = Conversation.objects.update_or_create(
        object_id=str(sender.aad_object_id), defaults=facts
    )
    if conversation.installed and conversation.user_id is None and conversation.attempt_id is None:
        retry.resume(conversation)
        conversation.save()
        arm(IDENTIFY, conversation.id)
    return conversation


@deadline("teams.identify", Queue.IO)
def IDENTIFY(key: str) -> FollowUp | None:
    """Ask Teams for the person's e-mail address, which no activity holds. The read is safe to repeat."""
    conversation = LOOKUPS.lock(key)
    if conversation is None or conversation.user_id is not None or conversation.attempt_id:
        return None
    claim = LOOKUPS.take(conversation, teams_conf().teams_claim)
    conversation.save()

    def ask() -> None:
        outcome = client.read_member(conversation)
        persistently(lambda: _settle(claim, outcome))

    return ask


@transition
def _settle(claim: Claim, outcome: CallResult) -> None:
    conversation = LOOKUPS.settle(claim)
    if conversation is None:
        return
    if outcome.verdict == CallStatus.CONFIRMED:
        _link(conversation, outcome.body)
    elif outcome.verdict == CallStatus.REFUSED:
        conversation.stop_reason = f"Teams would not say who this is. {outcome.cause}"
    else:
        _retry_later(conversation, outcome.cause, outcome.retry_after)
    conversation.save()


def _link(conversation: Conversation, member: dict[str, Any]) -> None:
    given = (member.get("email"), member.get("userPrincipalName"))
    addresses = [storable(text)[:320] for text in given if isinstance(text, str) and "@" in text]
    conversation.email = next(iter(addresses), "")
    matches = {user for address in addresses for user in recipients.with_email(address)}
    if conversation.user_id is not None:  # an operator was quicker
        return
    if len(matches) == 1:
        conversation.user = matches.pop()
    else:
        count = "Several users have" if matches else "No user has"
        conversation.stop_reason = f"{count} this person's e-mail address. Choose their user."


def _retry_later(conversation: Conversation, cause: str, at_least: timedelta = timedelta(0)) -> None:
    if at := _RETRY.after_failure(conversation, cause, at_least):
        arm(IDENTIFY, conversation.id, at)


def _lapsed(conversation: Conversation, attempt_id: UUID) -> None:
    _retry_later(conversation, "Its worker stopped.")
    conversation.save()


LOOKUPS = Claims(Conversation, "teams.identify_claim", _lapsed, strict=True)


@receiver(post_delete, sender=Conversation)
def _disarm_deadlines(instance: Conversation, **_: Any) -> None:
    for kind in (IDENTIFY, LOOKUPS.kind):
        disarm(kind, instance.pk)
