"""The one way that a transfer changes: with its publication, in one commit.

Lock order: run, publication, transfer, deadline.
"""

from collections.abc import Mapping
from typing import Any

from django.dispatch import Signal
from django.utils import timezone

from recovery.base.metrics import Counter
from recovery.claims.recovery_actions import add_evidence
from recovery.deadlines.arm import arm
from recovery.errors import storable
from recovery.models import Run
from recovery.runs.extension import resolve_wait
from recovery.transfers import files
from recovery.transfers.models import Publication, Transfer
from recovery.transfers.phases import IDLE, IN_REVIEW, SETTLED, STATE_OF, Phase
from recovery.transfers.results import FileDelivery
from recovery.values import Codec

DELIVERY = Codec(FileDelivery)
STOPS = Counter("bide_transfer_stops", "Transfers that ended or went to review.", phase=SETTLED + IN_REVIEW)
# The columns on which a transfer and its publication must agree, and how a message names each.
SHARED = {"workspace_id": "workspace", "recipient_id": "recipient", "digest": "file digest"}

# Sent with `transfer` and its phase `before`, so that each module keeps its own deadline in step.
moved = Signal()


def lock(key: Any) -> Transfer | None:
    """Lock a transfer. `upload_info` is deferred, so that recovery works without the encryption key."""
    list(Run.objects.filter(publications=key).select_for_update(no_key=True, of=["self"]).values_list("id"))
    publication = Publication.objects.select_for_update(no_key=True).filter(pk=key).first()
    transfer = Transfer.objects.select_for_update(no_key=True).defer("upload_info").filter(pk=key).first()
    if transfer and publication:
        transfer.publication = publication
    return transfer


def disagreement(transfer: Transfer) -> str:
    """How a transfer and its publication disagree. Empty if they describe the same delivery."""
    other = transfer.publication
    differing = [noun for name, noun in SHARED.items() if getattr(transfer, name) != getattr(other, name)]
    return f"The transfer and its publication disagree on the {' and '.join(differing)}." if differing else ""


def move(transfer: Transfer, phase: str, reason: str = "") -> None:
    """Save a locked transfer in a phase, which may be the one that it is in."""
    if transfer.cancel_reason and phase in IDLE:
        phase, reason = Phase.CANCELLED, transfer.cancel_reason
    before = transfer.phase
    transfer.phase, transfer.stop_reason = phase, storable(reason)
    transfer.version += 1
    if phase in SETTLED:
        transfer.upload_info = ""
    transfer.save()
    project(transfer)
    if phase != before:
        if phase in SETTLED:
            _finish(transfer)
        if phase in SETTLED + IN_REVIEW:
            STOPS.add(phase)
        moved.send(Transfer, transfer=transfer, before=before)


def project(transfer: Transfer) -> None:
    publication = transfer.publication
    publication.state, publication.reason = STATE_OF[transfer.phase], transfer.stop_reason
    if transfer.phase in SETTLED:
        publication.finished_at = publication.finished_at or timezone.now()
    publication.save(update_fields=["state", "reason", "finished_at"])


def result_of(transfer: Transfer) -> str:
    """What a settled transfer gives its flow, as JSON text."""
    result = {
        "outcome": str(transfer.phase),
        "reason": transfer.stop_reason,
        "id": transfer.pk,
        "digest": transfer.digest,
    }
    return DELIVERY.encode(result, "result")


def _finish(transfer: Transfer) -> None:
    if wait_id := transfer.publication.wait_id:
        resolve_wait(wait_id, result_of(transfer))
    arm(files.REMOVE, transfer.stored_as, workspace=transfer.workspace_id)


def record_evidence(transfer: Transfer, kind: str, facts: Mapping[str, Any]) -> None:
    """Save evidence. The version rises, so that nobody reviews the transfer without having seen it."""
    add_evidence(transfer.pk, kind, facts, workspace=transfer.publication.workspace_id)
    transfer.version += 1
    Transfer.objects.filter(pk=transfer.pk).update(version=transfer.version)


def mark_conflict(transfer: Transfer, reason: str) -> None:
    """Put a transfer in conflict. The first reason stays, and so does a claim: its call may be running."""
    if transfer.phase != Phase.CONFLICT:
        move(transfer, Phase.CONFLICT, reason)
