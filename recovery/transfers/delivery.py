"""A transfer's calls to Teams: consent card, upload and file card.

Each is claimed, made once, and settled by its receipt or by the expiry of its claim.
"""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

import structlog
from django.dispatch import receiver
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.retry import Retry
from recovery.base.shutdown import draining
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import redact
from recovery.ids import new_id
from recovery.models import Queue
from recovery.transfers import consent, files, recipients, upload
from recovery.transfers.conf import has_bot, teams_conf
from recovery.transfers.models import Transfer
from recovery.transfers.phases import CONSENT, READY, SENDING, UPLOAD, Phase, Stage
from recovery.transfers.teams import client
from recovery.transfers.teams.activities import UploadInfo
from recovery.transfers.teams.responses import CallResult, CallStatus
from recovery.transfers.transitions import disagreement, lock, mark_conflict, move, moved, record_evidence

log = structlog.get_logger(__name__)

# For one call, and spent only by attempts that provably never started.
REQUEUE = Retry(attempts=12, first=timedelta(seconds=2), cap=timedelta(minutes=10))
_LAPSED = "Its claim lapsed with no receipt."
_CARD = "application/vnd.microsoft.teams.card.file"


@deadline("transfer.send", Queue.IO)
def SEND(key: str) -> FollowUp | None:
    transfer = lock(key)
    if transfer is None or transfer.phase not in READY:
        return None
    stage, now = READY[transfer.phase], timezone.now()
    if draining():  # a claim taken now might not be settled, and would end in review
        transfer.next_call_at = now + timedelta(seconds=1)
    if transfer.next_call_at and transfer.next_call_at > now:
        _arm(transfer)
    elif reason := disagreement(transfer):
        mark_conflict(transfer, reason)
    elif reason := recipients.why_not_allowed(transfer):
        move(transfer, Phase.CANCELLED, reason)
    elif (
        stage is UPLOAD
        and not (transfer.uploaded or transfer.chunk_in_doubt)
        and consent.is_overdue(transfer)
    ):
        consent.expire(transfer)
    else:
        claim = CLAIMS.take(transfer, teams_conf().teams_claim, lazy=False)
        transfer.next_call_at = None
        if stage is CONSENT:
            consent.start_expiry_clock(transfer)
        move(transfer, stage.sending)
        return lambda: _attempt(transfer, stage, claim)
    return None


def _arm(transfer: Transfer) -> None:
    arm(SEND, transfer.pk, transfer.next_call_at, workspace=transfer.workspace_id)


@receiver(moved)
def _update_deadline(transfer: Transfer, before: str, **_: Any) -> None:
    if transfer.phase in READY:
        _arm(transfer)
    elif before in READY:
        disarm(SEND, transfer.pk)


def _attempt(transfer: Transfer, stage: Stage, claim: Claim) -> None:
    try:
        call = _prepare(transfer, stage)
    except files.FileAltered as error:
        outcome = CallResult(CallStatus.REFUSED, str(error))
    except Exception as error:
        log.error("could not prepare a call to Teams", transfer=str(transfer.pk), error=redact(error))
        cause = f"The call could not be prepared ({type(error).__name__})."
        outcome = CallResult(CallStatus.NOT_STARTED, cause)
    else:
        outcome = call()
    persistently(lambda: settle(claim, stage, outcome))


def _prepare(transfer: Transfer, stage: Stage) -> Callable[[], CallResult]:
    """Do everything that can fail before anything is sent, and return the call to make."""
    publication, chat, until = transfer.publication, transfer.conversation, transfer.claim_expires_at
    if not has_bot() or chat is None:
        return lambda: CallResult(CallStatus.NOT_STARTED, "This worker has no BIDE_TEAMS_APP_ID.")
    card: dict[str, Any]
    if stage is CONSENT:
        files.verify(transfer)
        context = {"transfer": str(transfer.pk)}
        content = {
            "description": publication.description or publication.name,
            "sizeInBytes": publication.size,
        }
        content |= {"acceptContext": context, "declineContext": context}
        card = {"contentType": f"{_CARD}.consent", "name": publication.name, "content": content}
        return lambda: client.send_activity(chat, {"attachments": [card]}, until)
    info = UploadInfo.model_validate_json(transfer.upload_info)
    if stage is UPLOAD:
        end = min(transfer.uploaded + teams_conf().teams_chunk, publication.size)
        chunk = files.read(transfer, transfer.uploaded, end)
        # The file appears in the person's drive only with its last chunk.
        if transfer.uploaded == 0 or end == publication.size:
            files.verify(transfer)
        return lambda: upload.send_chunk(transfer, info.upload_url, chunk)
    card = {"contentType": f"{_CARD}.info", "name": info.name, "contentUrl": info.content_url}
    card["content"] = {"uniqueId": info.unique_id, "fileType": info.file_type}
    return lambda: client.send_activity(chat, {"attachments": [card]}, until)


@transition
def settle(claim: Claim, stage: Stage, outcome: CallResult) -> None:
    transfer = lock(claim.key)
    if transfer is None:
        return
    # Not `CLAIMS.settle`: a conflict keeps its claim, so the phase must match as well.
    if (transfer.attempt_id, transfer.phase) != (claim.attempt_id, stage.sending):
        facts = {"call": stage.noun, "attempt": claim.attempt_id, "verdict": outcome.verdict}
        return record_evidence(
            transfer, "late_receipt", facts | {"cause": outcome.cause, "card": outcome.activity_id}
        )
    CLAIMS.clear(transfer)
    transfer.chunk_in_doubt |= outcome.in_doubt
    if outcome.verdict == CallStatus.CONFIRMED:
        _confirm(transfer, stage, outcome)
    elif outcome.verdict == CallStatus.UNKNOWN:
        _mark_unknown(transfer, stage, outcome.cause)
    elif stage is CONSENT and transfer.answer:
        mark_conflict(transfer, consent.UNSENT)  # Teams says that the card was not sent, yet it was answered
    elif outcome.verdict == CallStatus.REFUSED:
        move(transfer, Phase.FAILED, f"The {stage.noun} failed. {outcome.cause}")
    else:
        transfer.next_call_at = REQUEUE.after_failure(transfer, outcome.cause, outcome.retry_after)
        if transfer.next_call_at:
            move(transfer, stage.ready, f"The {stage.noun} will be tried again. {outcome.cause}")
        elif transfer.chunk_in_doubt and outcome.held is None:
            _mark_unknown(transfer, stage, transfer.stop_reason)
        else:
            move(transfer, Phase.FAILED, f"The {stage.noun} failed. {transfer.stop_reason}")


def _confirm(transfer: Transfer, stage: Stage, outcome: CallResult) -> None:
    transfer.attempts = 0
    if stage is CONSENT:
        transfer.consent_card_id = outcome.activity_id
        if transfer.answer:
            consent.act_on_answer(transfer)
        else:
            move(transfer, Phase.AWAITING_CONSENT)
    elif stage is UPLOAD:
        transfer.uploaded, transfer.chunk_in_doubt = outcome.held or 0, False
        is_whole = transfer.uploaded == transfer.publication.size
        move(transfer, Phase.FILE_INFO_PENDING if is_whole else Phase.UPLOAD_PENDING)
    else:
        transfer.file_card_id = outcome.activity_id
        move(transfer, Phase.DELIVERED)


def _mark_unknown(transfer: Transfer, stage: Stage, cause: str) -> None:
    mismatch = disagreement(transfer)
    move(transfer, stage.unknown, stage.unknown_reason(f"{cause} {mismatch}".strip()))
    if stage is CONSENT and transfer.answer and not mismatch:
        consent.act_on_answer(transfer)


def _lapsed(transfer: Transfer, attempt_id: UUID) -> None:
    """Handle a lapsed claim. This calls no provider, and never concludes that nothing was sent."""
    if transfer.phase in SENDING:
        _mark_unknown(transfer, SENDING[transfer.phase], _LAPSED)
    else:
        move(transfer, transfer.phase, transfer.stop_reason)
        if mismatch := disagreement(transfer):
            record_evidence(transfer, "mismatch", {"reason": mismatch})


def _lapse_in_one_statement(key: str, token: str) -> bool:
    stages = {
        phase: {"unknown": s.unknown, "reason": s.unknown_reason(_LAPSED), "resolutions": s.resolutions}
        for phase, s in SENDING.items()
    }
    rows = sql_functions.call("lapse_transfer", key, token, timezone.now(), new_id(), json.dumps(stages))
    return bool(rows[0][0])


CLAIMS = Claims(
    Transfer, "transfer.claim", _lapsed, lock=lock, fast_path=_lapse_in_one_statement, strict=True
)
