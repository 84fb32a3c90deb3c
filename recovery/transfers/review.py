"""An operator's decision on a transfer whose outcome is unknown, and cancelling any other."""

from typing import Any
from uuid import UUID

from django.db.models.signals import pre_delete
from django.dispatch import receiver

from recovery.base.durations import format_moment
from recovery.base.transactions import transition
from recovery.claims import recovery_actions
from recovery.claims.recovery_actions import ActionKind
from recovery.errors import Conflict, Invalid, NotFound
from recovery.models import Evidence, RecoveryAction
from recovery.transfers.delivery import CLAIMS
from recovery.transfers.models import Transfer
from recovery.transfers.phases import FILE_INFO, IDLE, IN_REVIEW, SENDING, SETTLED, Phase
from recovery.transfers.transitions import disagreement, lock, move, moved


def resolutions(transfer: Transfer) -> list[str]:
    """The resolutions that an operator may choose, once no call is in flight."""
    if transfer.phase == Phase.FILE_INFO_UNKNOWN and not disagreement(transfer):
        return list(FILE_INFO.resolutions)
    return ["cancel"] if transfer.phase in IN_REVIEW else []


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    transfer = _lock_existing(action.subject)
    _check_resolution(transfer, resolution)
    if resolution == "delivered":
        move(transfer, Phase.DELIVERED, f"Marked delivered by {action.resolved_by}.")
    elif resolution == "retry":
        transfer.attempts, transfer.next_call_at, transfer.cancel_reason = 0, None, ""
        move(transfer, Phase.FILE_INFO_PENDING, f"{action.resolved_by} asked for the file card again.")
    else:
        move(transfer, Phase.CANCELLED, f"Cancelled by {action.resolved_by}. {transfer.stop_reason}")


UNKNOWN_TRANSFER = ActionKind(
    "unknown_transfer",
    {
        "delivered": "The file card arrived. Mark the file delivered.",
        "retry": "Send the file card again. The person may see it twice.",
        "cancel": "Cancel the transfer. What has arrived stays with the person.",
    },
    _apply_resolution,
    lock=lambda action: lock(action.subject),
    private_evidence=True,
)


def _open_action(transfer: Transfer) -> RecoveryAction:
    publication = transfer.publication
    return UNKNOWN_TRANSFER.open(
        transfer.pk,
        f"“{publication.name}” for {publication.recipient_name}: {transfer.stop_reason}",
        workspace=publication.workspace_id,
        run_id=publication.run_id,
        only=resolutions(transfer),
    )


@receiver(moved)
def _update_action(transfer: Transfer, before: str, **_: Any) -> None:
    if before in IN_REVIEW:
        UNKNOWN_TRANSFER.close(transfer.pk, "overtaken")
    if transfer.phase in IN_REVIEW:
        _open_action(transfer)


def _lock_existing(key: UUID | str) -> Transfer:
    transfer = lock(key)
    if transfer is None:
        raise NotFound("There is no such file transfer.")
    return transfer


def _check_resolution(transfer: Transfer, resolution: str) -> None:
    if transfer.claim_expires_at:
        until = format_moment(transfer.claim_expires_at)
        raise Conflict(f"A call to Teams may still be running. Its claim lasts until {until}.")
    if transfer.phase not in IN_REVIEW:
        raise Conflict(f"This transfer is {transfer.phase}, so it needs no review.")
    if resolution not in (allowed := resolutions(transfer)):
        raise Invalid("resolution", f"a transfer that is {transfer.phase} allows only {', '.join(allowed)}")


@transition
def review(key: UUID, resolution: str, *, version: int, by: str, note: str = "") -> None:
    transfer = _lock_existing(key)
    if transfer.version != version:
        raise Conflict(
            f"This transfer is at version {transfer.version}, not {version}. Read it again.",
            version=transfer.version,
        )
    _check_resolution(transfer, resolution)
    action = _open_action(transfer)
    recovery_actions.resolve(action.id, resolution, version=action.version, by=by, note=note)


def withdraw(transfer: Transfer, reason: str) -> None:
    """Cancel a transfer before its next call. One in flight, or in doubt, still gets its true outcome."""
    if transfer.phase not in SETTLED and not transfer.cancel_reason:
        transfer.cancel_reason = reason
        move(transfer, transfer.phase, transfer.stop_reason)


def may_cancel(transfer: Transfer) -> bool:
    return transfer.phase in (*IDLE, *SENDING) and not transfer.cancel_reason


@transition
def cancel(key: UUID, *, by: str) -> None:
    transfer = _lock_existing(key)
    if transfer.phase in IN_REVIEW:
        raise Conflict("This transfer's outcome is unknown, so only a review can cancel it.")
    if transfer.phase in SETTLED and transfer.phase != Phase.CANCELLED:
        raise Conflict(
            f"This transfer has already ended as {transfer.phase}.", winner={"phase": transfer.phase}
        )
    withdraw(transfer, f"Cancelled by {by}.")


@receiver(pre_delete, sender=Transfer)
def _cancel_before_delete(instance: Transfer, **_: Any) -> None:
    transfer = lock(instance.pk) if instance.phase not in SETTLED else None
    if transfer and transfer.phase not in SETTLED:
        CLAIMS.clear(transfer)
        move(transfer, Phase.CANCELLED, "The transfer was deleted.")
    Evidence.objects.filter(subject=str(instance.pk)).delete()
