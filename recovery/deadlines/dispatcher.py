"""Fires the deadline that a Celery message names: checks its token, and calls its kind's handler."""

import operator
from collections.abc import Callable
from datetime import timedelta

import structlog
from django.db import OperationalError
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.retry import Retry
from recovery.base.transactions import impatiently, is_contended, transition
from recovery.deadlines import broker
from recovery.deadlines.arm import GRACE, NewDeadline
from recovery.deadlines.registry import HANDLERS, DeadlineKind, FollowUp
from recovery.errors import redact
from recovery.models import Deadline, Pause

log = structlog.get_logger(__name__)

# A failing deadline is never given up: only its backoff is used.
_BACKOFF = Retry(attempts=0, first=timedelta(seconds=1), cap=timedelta(minutes=5))
_SOON = timedelta(milliseconds=20)


class UnknownKind(Exception):
    """This worker's code does not know the kind, perhaps because it is older than the sender's."""


def fire(kind: str, key: str, token: str, run: Callable[[FollowUp], object] = operator.call) -> None:
    handler = HANDLERS.get(kind)
    if handler and handler.consumer and (_consume(kind, handler.consumer) or key == broker.NO_ROW):
        return
    try:
        if follow_up := _fire_unless_locked(kind, key, token):
            run(follow_up)
    except Exception as error:
        record_failure(error, kind, key, token=token)


def _fire_unless_locked(kind: str, key: str, token: str) -> FollowUp | None:
    handler, fired = HANDLERS.get(kind), Deadline.objects.filter(kind=kind, key=key, token=token)
    try:
        with impatiently():
            return None if handler and handler.fast_path and handler.fast_path(key, token) else _handle(fired)
    except OperationalError as error:
        if not is_contended(error):
            raise
    # Send it again soon, at doubling intervals, until the watcher takes over.
    for queue, due_at in fired.values_list("queue", "due_at"):
        if (late := timezone.now() - due_at) < GRACE:
            broker.enqueue(broker.FireMessage(kind, key, token, queue, timezone.now() + max(late, _SOON)))
    return None


def _consume(kind: str, consumer: Callable[[], bool]) -> bool:
    try:
        return consumer()
    except Exception as error:  # no fault of the row that the message names, which the watcher sends again
        log.error("consumer failed", kind=kind, exc_info=error)
        return True


def record_failure(error: Exception, kind: str, key: str, **guard: str) -> None:
    """Log the error, keep it on the deadline, and have that fire again after a backoff."""
    log.error("deadline failed", exc_info=error, kind=kind, key=key)
    try:
        with impatiently():
            _back_off(Deadline.objects.filter(kind=kind, key=key, **guard), redact(error))
    except Exception as second:  # the row is unchanged, so the watcher sends it again
        log.warning("could not record the failure", error=redact(second), kind=kind, key=key)


@transition
def _handle(fired: QuerySet[Deadline]) -> FollowUp | None:
    # Not locked: the handler locks its own rows first.
    row = fired.filter(~Exists(Pause.objects.filter(queue=OuterRef("queue")))).first()
    if row is None:
        return None
    late = timezone.now() - row.due_at
    if late < timedelta(0):  # this clock is behind the sender's
        broker.enqueue(broker.FireMessage(row.kind, row.key, str(row.token), row.queue, row.due_at))
        return None
    if row.kind not in HANDLERS:
        raise UnknownKind
    follow_up = HANDLERS[row.kind].handle(row.key)
    fired.all().delete()
    sql_functions.call("count_fire", row.queue, late)
    return follow_up


@transition
def _back_off(failed: QuerySet[Deadline], error: str) -> None:
    row = failed.select_for_update().first()
    if row is None:
        return
    at = timezone.now() + _BACKOFF.delay(row.failures + 1)
    again = NewDeadline.of(DeadlineKind(row.kind, row.queue), at)
    again.replace(failed, row.key, failures=row.failures + 1, last_error=error)
