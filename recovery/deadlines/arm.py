"""Saving a deadline, and enqueueing it once that has committed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import CharField, Exists, OuterRef, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.conf import conf
from recovery.deadlines import broker
from recovery.deadlines.registry import DeadlineKind
from recovery.ids import new_id
from recovery.models import DEFAULT_WORKSPACE, Deadline

GRACE = timedelta(seconds=2)  # how late an enqueued deadline may be before the watcher sends it again
LEAD = timedelta(seconds=5)  # how early the watcher enqueues one that the commit hook did not


@dataclass(frozen=True)
class NewDeadline:
    """A deadline about to be saved, by `arm` or by an SQL function that gets it as JSON."""

    kind: DeadlineKind
    due_at: datetime
    look_at: datetime
    token: str
    enqueued: bool
    notice: timedelta | None = None

    @classmethod
    def of(
        cls,
        kind: DeadlineKind,
        at: datetime | None = None,
        *,
        lazy: bool = False,
        notice: timedelta | None = None,
    ) -> "NewDeadline":
        """A deadline due `at`, or now. A `lazy` one seldom fires, so only the watcher enqueues it.

        One with a `notice` is lazy too, and fires no sooner than that after it was enqueued. Enqueueing
        writes to its row. So the database was up by then, and whoever means to move it has had the chance.
        """
        now = timezone.now()
        if at is None:
            due = now - timedelta(microseconds=now.microsecond % 1000)
        else:
            due = at.astimezone(UTC) + timedelta(microseconds=-at.microsecond % 1000)
        enqueued = not (lazy or notice) and due - now <= conf().eta_horizon
        look_at = max(due, now) + GRACE if enqueued else due - (notice or LEAD)
        return cls(kind, due, look_at, str(new_id()), enqueued, notice)

    def as_dict(self) -> dict[str, object]:
        return {
            "kind": self.kind.name,
            "queue": str(self.kind.queue),
            "due_at": self.due_at,
            "look_at": self.look_at,
            "token": self.token,
            "notice": self.notice and f"{self.notice.total_seconds()} s",
        }

    def as_json(self) -> str:
        return sql_functions.as_json(self.as_dict())

    def save(self, key: object, workspace: str) -> None:
        sql_functions.call("arm", self.as_json(), str(key), workspace)
        self.enqueue_on_commit(key)

    def replace(self, row: QuerySet[Deadline], key: str, **changes: object) -> None:
        """Move a saved deadline to this one's time, if the query still finds it."""
        if row.update(due_at=self.due_at, look_at=self.look_at, token=self.token, **changes):
            self.enqueue_on_commit(key)

    def enqueue_on_commit(self, key: object) -> None:
        if self.enqueued:
            message = broker.FireMessage(self.kind.name, str(key), self.token, self.kind.queue, self.due_at)
            transaction.on_commit(lambda: broker.enqueue(message))


def arm(
    kind: DeadlineKind,
    key: object,
    at: datetime | None = None,
    *,
    workspace: str = DEFAULT_WORKSPACE,
    lazy: bool = False,
) -> None:
    """Save or move a deadline in the current transaction. Deadlines are locked last."""
    NewDeadline.of(kind, at, lazy=lazy).save(key, workspace)


def disarm(kind: DeadlineKind, *keys: object) -> None:
    if keys:
        sql_functions.call("disarm", kind.name, [str(key) for key in keys])


def has_deadline(*kinds: DeadlineKind) -> Exists:
    """Whether a deadline of one of these kinds is keyed by the outer row."""
    key = Cast(OuterRef("pk"), CharField())
    return Exists(Deadline.objects.filter(kind__in=[kind.name for kind in kinds], key=key))
