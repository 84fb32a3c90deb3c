"""Signals: durable receipts, each consumed by at most one wait."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db import connection
from django.utils import timezone

from recovery.base.metrics import Counter
from recovery.base.transactions import one_statement
from recovery.errors import Conflict, Invalid
from recovery.ids import new_id
from recovery.models import RESERVED, Call, Receipt, ReceiptState
from recovery.runs.calls import wait_for
from recovery.runs.history import Lease, Record
from recovery.runs.receipts import (
    call_and_enqueue,
    consume,
    lock_correlation,
    lock_or_step_aside,
    oldest_receipt,
)
from recovery.runs.typed_signals import UNJUDGED, judge_payloads
from recovery.runs.waits import SIGNAL, resolve_wait
from recovery.values import JSON, Codec, canonical, checked_text, digest, same_saved, shown, shown_text
from recovery.values.numbers import as_written
from recovery.values.secrets import MASK

Counter("bide_signals", "Signals accepted.", outcome=["delivered", "buffered", "duplicate"])  # in SQL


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


def _digest(payload: str) -> str:
    return digest(canonical(shown(payload), "payload"))


@one_statement
def accept_signal(
    workspace: str, correlation: str, payload: Any, idempotency_key: str | None, sender: str = ""
) -> Accepted:
    key = uuid4().hex if idempotency_key is None else checked_text(idempotency_key, "idempotency_key")
    text, new = JSON.encode(payload, "payload"), new_id()
    text = as_written(payload) or text  # a typed wait may read a number as a Decimal
    receipt = {
        "id": str(new),
        "workspace_id": checked_text(workspace, "workspace"),
        "correlation": checked_text(correlation, "correlation"),
        "idempotency_key": key,
        "digest": _digest(text),
        "sender": sender,
    }
    if connection.in_atomic_block:
        lock_correlation(workspace, correlation)  # for as long as the caller's transaction is willing to wait
    receipt_id, state, saved_digest = call_and_enqueue("accept_signal", json.dumps(receipt), text)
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


def wait_for_signal(
    correlation: str, name: str, due_at: Callable[[], datetime | None], summary: str, codec: Codec = JSON
) -> Any:
    def take_buffered(lease: Lease, wait: Record) -> str | None:
        receipt = oldest_receipt(lease.workspace, correlation)
        if receipt:
            consume(receipt, wait.id)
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
        codec=codec,
        shown="" if codec is JSON else UNJUDGED,
        before_result=partial(judge_payloads, codec),
        lock=lambda lease: lock_or_step_aside(lease.workspace, correlation),
    )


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
