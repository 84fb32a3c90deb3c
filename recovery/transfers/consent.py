"""The recipient's answer to a consent card, and the card's expiry."""

from typing import Any

from django.dispatch import receiver
from django.utils import timezone

from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import deadline
from recovery.errors import Forbidden, NotFound
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import Conversation, Transfer
from recovery.transfers.phases import SETTLED, Phase
from recovery.transfers.teams.activities import Activity, Callback
from recovery.transfers.transitions import lock, mark_conflict, move, moved, record_evidence
from recovery.values import digest

UNSENT = "A callback answered a consent card that Bide had not sent."


@transition
def accept_callback(conversation: Conversation, callback: Callback, card_id: str) -> None:
    transfer = lock(callback.context.transfer)
    if transfer is None:
        raise NotFound("There is no such transfer.")
    if (transfer.conversation_id, transfer.recipient_id) != (conversation.id, conversation.user_id):
        raise Forbidden("This file is for someone else.")
    # Teams repeats a callback under a new activity id, so it is identified by its content.
    fingerprint = digest(f"{card_id}\n{callback.model_dump_json()}")
    if fingerprint == transfer.answer_digest:
        return
    # A second click on Allow brings a new upload address. The first stays, since it may hold bytes.
    if callback.action == transfer.answer and _is_one_card(transfer, card_id):
        return
    record_evidence(transfer, "callback", {"action": callback.action, "card": card_id, "digest": fingerprint})
    if transfer.phase in (*SETTLED, Phase.CONFLICT):
        return
    if transfer.answer:
        return mark_conflict(transfer, "A second callback differs from the first.")
    transfer.answer, transfer.answered_card_id, transfer.answer_digest = callback.action, card_id, fingerprint
    if callback.action == "accept" and callback.upload_info:
        transfer.upload_info = callback.upload_info.model_dump_json(by_alias=True)
    if transfer.phase == Phase.CONSENT_SENDING:
        move(transfer, transfer.phase)  # kept for the card's receipt, or for the end of its claim
    elif transfer.phase in (Phase.AWAITING_CONSENT, Phase.CONSENT_UNKNOWN):
        act_on_answer(transfer)
    else:
        mark_conflict(transfer, UNSENT)


def _is_one_card(transfer: Transfer, clicked: str = "") -> bool:
    return len({transfer.consent_card_id, transfer.answered_card_id, clicked} - {""}) <= 1


def act_on_answer(transfer: Transfer) -> None:
    """Apply the saved answer, once the card is known to have arrived: by its receipt, or by this answer."""
    if not _is_one_card(transfer):
        mark_conflict(transfer, "A callback answered another consent card than the one that Bide sent.")
    elif transfer.answer == "decline":
        move(transfer, Phase.DECLINED, f"{transfer.publication.recipient_name} declined the file.")
    elif is_overdue(transfer):
        expire(transfer)
    else:
        transfer.attempts, transfer.next_call_at = 0, None
        start_expiry_clock(transfer)  # again, as the time in which the upload must begin
        move(transfer, Phase.UPLOAD_PENDING)


def start_expiry_clock(transfer: Transfer) -> None:
    transfer.consent_expires_at = timezone.now() + teams_conf().teams_consent_expiry


def is_overdue(transfer: Transfer) -> bool:
    return transfer.consent_expires_at is not None and transfer.consent_expires_at <= timezone.now()


def expire(transfer: Transfer) -> None:
    move(transfer, Phase.EXPIRED, "The consent was not given, or not used, in time.")


@deadline("transfer.consent")
def EXPIRY(key: str) -> None:
    transfer = lock(key)
    if transfer and transfer.phase == Phase.AWAITING_CONSENT:
        if is_overdue(transfer):
            expire(transfer)
        else:  # fired before its saved time
            _arm(transfer)


def _arm(transfer: Transfer) -> None:
    arm(EXPIRY, transfer.pk, transfer.consent_expires_at, workspace=transfer.workspace_id)


@receiver(moved)
def _update_deadline(transfer: Transfer, before: str, **_: Any) -> None:
    if transfer.phase == Phase.AWAITING_CONSENT:
        _arm(transfer)
    elif before == Phase.AWAITING_CONSENT:
        disarm(EXPIRY, transfer.pk)


def handle_invoke(conversation: Conversation, activity: Activity) -> dict[str, Any]:
    accept_callback(conversation, Callback.model_validate(activity.value), activity.reply_to_id)
    return {}
