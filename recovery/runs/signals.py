"""Signals: durable receipts, each consumed by at most one wait."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from django.db.models import QuerySet
from django.utils import timezone

from recovery.deadlines.arming import arm
from recovery.deadlines.kinds import deadline
from recovery.errors import Conflict, Invalid
from recovery.metrics import Counter
from recovery.models import Call, Receipt, Workspace
from recovery.models.runs import CallState, ReceiptState
from recovery.runs.hot import Lease, Record
from recovery.runs.recording import wait_for
from recovery.runs.waits import SIGNAL, resolve_wait
from recovery.transactions import lock_name, transition
from recovery.values import JSON, canonical, checked_text, digest, shown

SIGNALS = Counter("bide_signals", "Signals accepted.", outcome=["delivered", "buffered", "duplicate"])
RESERVED = "bide:"  # the correlations of answers, which no signal may imitate


@dataclass(frozen=True)
class Accepted:
    """A signal's receipt. `duplicate` says that it had been accepted before."""

    id: UUID
    state: str
    duplicate: bool


def checked_correlation(correlation: Any) -> str:
    if checked_text(correlation, "correlation").startswith(RESERVED):
        raise Invalid("correlation", f"those that begin with {RESERVED} are Bide's own")
    return str(correlation)


def _lock(workspace: str, correlation: str) -> None:
    """Accepting a signal and opening its wait both take this, so neither can miss the other."""
    lock_name(f"{workspace} {correlation}")


def _receipt(workspace: str, correlation: str, key: str, payload: str, sender: str) -> Receipt:
    return Receipt(
        workspace_id=workspace,
        correlation=correlation,
        idempotency_key=key,
        payload=payload,
        digest=digest(canonical(shown(payload), "payload")),
        sender=sender,
    )


@transition
def accept_signal(
    workspace: str, correlation: str, payload: Any, idempotency_key: str | None, sender: str = ""
) -> Accepted:
    checked_text(correlation, "correlation")
    key = uuid4().hex if idempotency_key is None else checked_text(idempotency_key, "idempotency_key")
    receipt = _receipt(workspace, correlation, key, JSON.encode(payload, "payload"), sender)
    if not Workspace.objects.filter(name=checked_text(workspace, "workspace")).exists():
        raise Invalid("workspace", f"there is no workspace named {workspace!r}")
    _lock(workspace, correlation)
    earlier = Receipt.objects.filter(workspace_id=workspace, correlation=correlation, idempotency_key=key)
    for first in earlier.defer("payload"):
        if first.digest != receipt.digest:
            raise Conflict(
                "A signal with this idempotency key was already accepted with another payload.",
                receipt_id=first.id,
            )
        SIGNALS.add("duplicate")
        return Accepted(first.id, first.state, duplicate=True)
    receipt.save(force_insert=True)
    consumed = _offer(workspace, correlation) == receipt.id
    SIGNALS.add("delivered" if consumed else "buffered")
    return Accepted(receipt.id, ReceiptState.CONSUMED if consumed else ReceiptState.ACCEPTED, False)


def _oldest_receipt(workspace: str, correlation: str) -> Receipt | None:
    buffered = Receipt.objects.filter(workspace_id=workspace, state=ReceiptState.ACCEPTED)
    return buffered.filter(correlation=correlation).order_by("id").first()


def _offer(workspace: str, correlation: str) -> UUID | None:
    """Give the oldest receipt to the oldest wait. Returns the receipt, if it was consumed."""
    listening = Call.objects.filter(workspace_id=workspace, correlation=correlation, state=CallState.WAITING)
    wait_id = (
        listening.exclude(due_at__lte=timezone.now()).order_by("id").values_list("id", flat=True).first()
    )
    receipt = _oldest_receipt(workspace, correlation) if wait_id else None
    if wait_id is None or receipt is None:
        return None
    if not resolve_wait(wait_id, receipt.payload):
        # That wait has just ended. The next is another run's, and no transition locks two.
        arm(OFFER, receipt.id, workspace=workspace)
        return None
    _consume(receipt, wait_id)
    return receipt.id


def _consume(receipt: Receipt, wait_id: UUID) -> None:
    Receipt.objects.filter(id=receipt.id).update(
        state=ReceiptState.CONSUMED, wait_id=wait_id, consumed_at=timezone.now()
    )


@deadline("signal.offer")
def OFFER(key: str) -> None:
    for workspace, correlation in Receipt.objects.filter(id=key).values_list("workspace", "correlation"):
        _lock(workspace, correlation)
        if _offer(workspace, correlation) and (following := _oldest_receipt(workspace, correlation)):
            arm(OFFER, following.id, workspace=workspace)


def wait_for_signal(correlation: str, name: str, due_at: Callable[[], datetime | None], summary: str) -> Any:
    def take_buffered(lease: Lease, wait: Record) -> str | None:
        receipt = _oldest_receipt(lease.workspace, correlation)
        if receipt:
            _consume(receipt, wait.id)
        return receipt.payload if receipt else None

    return wait_for(
        SIGNAL,
        name,
        correlation,
        summary=summary,
        due_at=due_at,
        opened=take_buffered,
        correlation=correlation,
        lock=lambda lease: _lock(lease.workspace, correlation),
    )


def give_back(losers: QuerySet[Call]) -> None:
    """A signal that was the last thing that a losing branch got was never used, so it is buffered again."""
    last = losers.order_by("branch", "-id").distinct("branch").values("id")
    for receipt in Receipt.objects.filter(wait__in=last, wait__kind=SIGNAL.name).defer("payload"):
        Call.objects.filter(receipt=receipt).update(state=CallState.WITHDRAWN, result="null")
        Receipt.objects.filter(id=receipt.id).update(state=ReceiptState.ACCEPTED, wait=None, consumed_at=None)
        arm(OFFER, receipt.id, workspace=receipt.workspace_id)


def answer_wait(wait: Call, payload: str, sender: str) -> bool:
    """Resolve one wait with an answer meant for it alone, and keep the receipt. Call it in a transaction."""
    if not resolve_wait(wait.id, payload):
        return False
    receipt = _receipt(wait.workspace_id, f"{RESERVED}{wait.id}", "answer", payload, sender)
    receipt.state, receipt.wait_id, receipt.consumed_at = ReceiptState.CONSUMED, wait.id, timezone.now()
    receipt.save(force_insert=True)
    return True
