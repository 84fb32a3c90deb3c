"""What a worker does with a deadline's message."""

from datetime import timedelta

import structlog
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from recovery import statements
from recovery.deadlines import broker
from recovery.deadlines.arming import Plan
from recovery.deadlines.kinds import KINDS, FollowUp, Kind
from recovery.errors import redact
from recovery.models import Deadline, Pause, Queue
from recovery.retry import Retry
from recovery.transactions import transition

log = structlog.get_logger(__name__)

# A failing deadline is never given up: only its backoff is used.
_BACKOFF = Retry(attempts=0, first=timedelta(seconds=1), cap=timedelta(minutes=5))


class UnknownKind(Exception):
    """This worker's code does not know the kind, perhaps because it is older than the sender's."""


def fire(kind: str, key: str, token: str) -> None:
    try:
        known = KINDS.get(kind)
        if known and known.shortcut and known.shortcut(key, token):
            return
        follow_up = _handle(Deadline.objects.filter(kind=kind, key=key, token=token))
        if follow_up:
            follow_up()
    except Exception as error:
        log.error("deadline failed", kind=kind, key=key, exc_info=error)
        try:
            _put_off(Deadline.objects.filter(kind=kind, key=key, token=token), redact(error))
        except Exception as second:  # the row is unchanged, so the watch sends it again
            log.warning("could not record the failure", kind=kind, key=key, error=redact(second))


@transition
def _handle(fired: QuerySet[Deadline]) -> FollowUp | None:
    # Not locked: the handler locks its own rows first.
    row = fired.filter(~Exists(Pause.objects.filter(queue=OuterRef("queue")))).first()
    if row is None:
        return None
    late = timezone.now() - row.due_at
    if late < timedelta(0):  # this clock is behind the sender's
        broker.enqueue(broker.Message(row.kind, row.key, str(row.token), row.queue, row.due_at))
        return None
    if row.kind not in KINDS:
        raise UnknownKind
    follow_up = KINDS[row.kind].handler(row.key)
    fired.all().delete()
    statements.call("count_fire", row.queue, late)
    return follow_up


@transition
def _put_off(fired: QuerySet[Deadline], error: str) -> None:
    row = fired.select_for_update().first()
    if row is None:
        return
    kind = Kind(row.kind, Queue(row.queue), lambda key: None)
    plan = Plan.of(kind, timezone.now() + _BACKOFF.delay(row.failures + 1))
    fired.update(
        due_at=plan.due_at,
        look_at=plan.look_at,
        token=plan.token,
        failures=row.failures + 1,
        last_error=error,
    )
    plan.enqueue_on_commit(row.key)
