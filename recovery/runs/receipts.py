"""Buffered signals: offering one to the oldest wait, and buffering one again that was never used."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import QuerySet
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.transactions import impatiently, is_contended, lock_timeout
from recovery.deadlines.arm import NewDeadline, arm
from recovery.deadlines.registry import deadline
from recovery.models import IN_ORDER, LATEST_FIRST, Call, CallState, Receipt, ReceiptState
from recovery.runs.halts import Contended
from recovery.runs.queries import WAKE
from recovery.runs.waits import SIGNAL


def lock_correlation(workspace: str, correlation: str) -> None:
    sql_functions.call("lock_correlation", workspace, correlation)


def lock_or_step_aside(workspace: str, correlation: str) -> None:
    """An application that has sent a signal holds the lock until its transaction ends, however late."""
    try:
        with impatiently():
            sql_functions.call("lock_correlation_within", workspace, correlation, lock_timeout())
    except OperationalError as error:
        if is_contended(error):
            raise Contended from None
        raise


def call_and_enqueue(statement: str, *arguments: str) -> list[Any]:
    """Call a function of signals.sql, and enqueue what it armed."""
    wake, offer = NewDeadline.of(WAKE), NewDeadline.of(OFFER)
    ((*found, woken, deferred),) = sql_functions.call(
        statement, *arguments, timezone.now(), wake.as_json(), offer.as_json()
    )
    for armed, key in ((wake, woken), (offer, deferred)):
        if key:
            armed.enqueue_on_commit(key)
    return found


def oldest_receipt(workspace: str, correlation: str) -> Receipt | None:
    buffered = Receipt.objects.filter(workspace_id=workspace, state=ReceiptState.ACCEPTED)
    return buffered.filter(correlation=correlation).order_by(*IN_ORDER).first()


def consume(receipt: Receipt, wait_id: UUID) -> None:
    Receipt.objects.filter(id=receipt.id).update(
        state=ReceiptState.CONSUMED, wait_id=wait_id, consumed_at=timezone.now()
    )


@deadline("signal.offer")
def OFFER(key: str) -> None:
    for workspace, correlation in Receipt.objects.filter(id=key).values_list("workspace", "correlation"):
        lock_correlation(workspace, correlation)
        (consumed,) = call_and_enqueue("offer_signal", workspace, correlation)
        if consumed and (following := oldest_receipt(workspace, correlation)):
            arm(OFFER, following.id, workspace=workspace)


def rebuffer_signals(calls: QuerySet[Call], seen: Collection[UUID] = ()) -> None:
    """Buffer again each signal that was the last of these calls in its branch, which never acted on it.

    A call that the flow has `seen` keeps its result, which a replay must see too.
    """
    last = calls.order_by("branch", *LATEST_FIRST).distinct("branch").values("id")
    for receipt in Receipt.objects.filter(wait__in=last, wait__kind=SIGNAL.name).defer("payload"):
        if receipt.wait_id not in seen:
            Call.objects.filter(receipt=receipt).update(state=CallState.WITHDRAWN, result="null")
        Receipt.objects.filter(id=receipt.id).update(state=ReceiptState.ACCEPTED, wait=None, consumed_at=None)
        arm(OFFER, receipt.id, workspace=receipt.workspace_id)
