"""Signals: durable receipts, each consumed by at most one wait."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from django.db import OperationalError, connection
from django.db.models import QuerySet
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.metrics import Counter
from recovery.base.transactions import impatiently, is_contended, lock_timeout, one_statement
from recovery.deadlines.arm import NewDeadline, arm
from recovery.deadlines.registry import deadline
from recovery.errors import Conflict, Invalid
from recovery.ids import new_id
from recovery.models import IN_ORDER, LATEST_FIRST, Call, CallState, Receipt, ReceiptState
from recovery.runs.calls import wait_for
from recovery.runs.halts import Contended
from recovery.runs.history import Lease, Record
from recovery.runs.queries import WAKE
from recovery.runs.waits import SIGNAL, resolve_wait
from recovery.values import JSON, canonical, checked_text, digest, same_saved, shown, shown_text
from recovery.values.secrets import MASK

Counter("bide_signals", "Signals accepted.", outcome=["delivered", "buffered", "duplicate"])  # in SQL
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
    sql_functions.call("lock_correlation", workspace, correlation)


def _lock_or_step_aside(workspace: str, correlation: str) -> None:
    """An application that has sent a signal holds the lock until its transaction ends, however late."""
    try:
        with impatiently():
            sql_functions.call("lock_correlation_within", workspace, correlation, lock_timeout())
    except OperationalError as error:
        if is_contended(error):
            raise Contended from None
        raise


def _digest(payload: str) -> str:
    return digest(canonical(shown(payload), "payload"))


@one_statement
def accept_signal(
    workspace: str, correlation: str, payload: Any, idempotency_key: str | None, sender: str = ""
) -> Accepted:
    key = uuid4().hex if idempotency_key is None else checked_text(idempotency_key, "idempotency_key")
    text, new = JSON.encode(payload, "payload"), new_id()
    receipt = {
        "id": str(new),
        "workspace_id": checked_text(workspace, "workspace"),
        "correlation": checked_text(correlation, "correlation"),
        "idempotency_key": key,
        "digest": _digest(text),
        "sender": sender,
    }
    if connection.in_atomic_block:
        _lock(workspace, correlation)  # for as long as the caller's transaction is willing to wait
    receipt_id, state, saved_digest = _call_and_enqueue("accept_signal", json.dumps(receipt), text)
    if receipt_id is None:
        raise Invalid("workspace", f"there is no workspace named {workspace!r}")
    if saved_digest != receipt["digest"] or (receipt_id != new and _differs_in_a_secret(receipt_id, text)):
        raise Conflict(
            "A signal with this idempotency key was already accepted with another payload.",
            receipt_id=receipt_id,
        )
    return Accepted(receipt_id, state, duplicate=receipt_id != new)


def _differs_in_a_secret(receipt_id: UUID, payload: str) -> bool:
    """Whether the receipt's payload differs in a secret, which its digest does not cover."""
    if MASK not in payload and shown_text(payload) == payload:
        return False
    return not same_saved(Receipt.objects.values_list("payload", flat=True).get(id=receipt_id), payload)


def _call_and_enqueue(statement: str, *arguments: str) -> list[Any]:
    """Call a function of signals.sql, and enqueue what it armed."""
    wake, offer = NewDeadline.of(WAKE), NewDeadline.of(OFFER)
    ((*found, woken, deferred),) = sql_functions.call(
        statement, *arguments, timezone.now(), wake.as_json(), offer.as_json()
    )
    for armed, key in ((wake, woken), (offer, deferred)):
        if key:
            armed.enqueue_on_commit(key)
    return found


def _oldest_receipt(workspace: str, correlation: str) -> Receipt | None:
    buffered = Receipt.objects.filter(workspace_id=workspace, state=ReceiptState.ACCEPTED)
    return buffered.filter(correlation=correlation).order_by(*IN_ORDER).first()


@deadline("signal.offer")
def OFFER(key: str) -> None:
    for workspace, correlation in Receipt.objects.filter(id=key).values_list("workspace", "correlation"):
        _lock(workspace, correlation)
        (consumed,) = _call_and_enqueue("offer_signal", workspace, correlation)
        if consumed and (following := _oldest_receipt(workspace, correlation)):
            arm(OFFER, following.id, workspace=workspace)


def wait_for_signal(correlation: str, name: str, due_at: Callable[[], datetime | None], summary: str) -> Any:
    def take_buffered(lease: Lease, wait: Record) -> str | None:
        receipt = _oldest_receipt(lease.workspace, correlation)
        if receipt:
            Receipt.objects.filter(id=receipt.id).update(
                state=ReceiptState.CONSUMED, wait_id=wait.id, consumed_at=timezone.now()
            )
        return receipt.payload if receipt else None

    return wait_for(
        SIGNAL,
        name,
        correlation,
        parameters=["correlation"],
        summary=summary,
        due_at=due_at,
        opened=take_buffered,
        correlation=correlation,
        lock=lambda lease: _lock_or_step_aside(lease.workspace, correlation),
    )


def rebuffer_signals(losers: QuerySet[Call]) -> None:
    """Buffer again each signal that was a losing branch's last call, since the branch never used it."""
    last = losers.order_by("branch", *LATEST_FIRST).distinct("branch").values("id")
    for receipt in Receipt.objects.filter(wait__in=last, wait__kind=SIGNAL.name).defer("payload"):
        Call.objects.filter(receipt=receipt).update(state=CallState.WITHDRAWN, result="null")
        Receipt.objects.filter(id=receipt.id).update(state=ReceiptState.ACCEPTED, wait=None, consumed_at=None)
        arm(OFFER, receipt.id, workspace=receipt.workspace_id)


def answer_wait(wait: Call, payload: str, sender: str) -> bool:
    """Resolve one wait with an answer meant for it alone, and keep the receipt. Call it in a transaction."""
    if not resolve_wait(wait.id, payload):
        return False
    Receipt.objects.create(
        workspace_id=wait.workspace_id,
        correlation=f"{RESERVED}{wait.id}",
        idempotency_key="answer",
        payload=payload,
        digest=_digest(payload),
        sender=sender,
        state=ReceiptState.CONSUMED,
        wait_id=wait.id,
        consumed_at=timezone.now(),
    )
    return True
