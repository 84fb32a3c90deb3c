"""Replacing a consent card that can no longer be answered, since Teams leaves its buttons live.

The call has a row and a claim of its own, so that the delivery neither waits for it nor fails with it.
"""

from datetime import timedelta
from typing import Any
from uuid import UUID

import structlog
from django.dispatch import receiver

from recovery.base.retry import Retry
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.models import Queue
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import CardUpdate, Transfer
from recovery.transfers.phases import UNDELIVERED, Phase
from recovery.transfers.teams import cards, client
from recovery.transfers.teams.responses import CallResult, CallStatus
from recovery.transfers.transitions import moved

log = structlog.get_logger(__name__)

_RETRY = Retry(attempts=8, first=timedelta(seconds=2))
_ANSWERABLE = (Phase.CONSENT_SENDING, Phase.CONSENT_UNKNOWN, Phase.AWAITING_CONSENT)


@receiver(moved)
def _queue_update(transfer: Transfer, before: str, **_: Any) -> None:
    card_id = transfer.consent_card_id or transfer.answered_card_id
    if card_id and before in _ANSWERABLE and transfer.phase not in _ANSWERABLE:
        workspace = transfer.publication.workspace_id
        CardUpdate.objects.get_or_create(
            id=transfer.pk, defaults={"card_id": card_id, "workspace_id": workspace}
        )
        arm(REPLACE, transfer.pk, workspace=workspace)


def _sentence(transfer: Transfer) -> str:
    if transfer.phase == Phase.DECLINED:
        return "You declined this file."
    if transfer.phase in (*UNDELIVERED, Phase.CONFLICT):
        return "This file is no longer offered."
    return "You allowed this file."


@deadline("transfer.replace_card", Queue.IO)
def REPLACE(key: str) -> FollowUp | None:
    update = UPDATES.lock(key)
    if update is None or update.attempt_id:
        return None
    transfers = Transfer.objects.select_related("publication", "conversation").defer("upload_info")
    transfer = transfers.filter(pk=update.id).first()
    chat = transfer.conversation if transfer else None
    if transfer is None or chat is None or not chat.installed:
        update.delete()
        return None
    card = cards.card(transfer.publication.name, _sentence(transfer))
    activity = {"attachments": [{"contentType": cards.CARD_TYPE, "content": card}]}
    claim = UPDATES.take(update, teams_conf().teams_claim)
    update.save()

    def replace() -> None:
        outcome = client.replace_activity(chat, update.card_id, activity, update.claim_expires_at)
        persistently(lambda: _settle(claim, outcome))

    return replace


@transition
def _settle(claim: Claim, outcome: CallResult) -> None:
    if update := UPDATES.settle(claim):
        _conclude(update, outcome)


def _conclude(update: CardUpdate, outcome: CallResult) -> None:
    """An unknown outcome is tried again too: a replacement, made twice, is the same replacement."""
    may_repeat = outcome.verdict in (CallStatus.NOT_STARTED, CallStatus.UNKNOWN)
    if may_repeat and (at := _RETRY.after_failure(update, outcome.cause, outcome.retry_after)):
        update.save()
        arm(REPLACE, update.id, at, workspace=update.workspace_id)
        return
    if outcome.verdict != CallStatus.CONFIRMED:
        log.warning("a consent card was not replaced", transfer=str(update.id), cause=outcome.cause)
    update.delete()


def _lapsed(update: CardUpdate, attempt_id: UUID) -> None:
    _conclude(update, CallResult(CallStatus.UNKNOWN, "Its worker stopped."))


UPDATES = Claims(CardUpdate, "transfer.replace_card_claim", _lapsed, strict=True)
