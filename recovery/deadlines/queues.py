"""The operator's view of the queues, and pausing them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import connection
from django.db.models import Count, Min, Q
from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.transactions import transition
from recovery.deadlines.watcher import APPLICATION, CHANNEL
from recovery.models import Deadline, Pause, Queue, Workspace

_UNANSWERED_LIMIT = timedelta(seconds=30)
_SOON = timedelta(minutes=1)


def names() -> list[str]:
    """Bide's own queues, then each named one that has a worker, a job or a pause."""
    served = (queue for worker in workers() for queue in worker.queues)
    waiting = (queue for queue, _, _ in sql_functions.call("earliest"))
    return _in_order(*served, *waiting, *Pause.objects.values_list("queue", flat=True))


def _in_order(*named: str) -> list[str]:
    return [*Queue.values, *sorted(set(named) - {*Queue.values, ""})]


@transition
def pause(queues: Iterable[str] | None = None, by: str = "") -> None:
    """Pause queues. Running work finishes. Deadlines stay in the table, and fire after `resume`."""
    rows = [Pause(queue=queue, by=by) for queue in (names() if queues is None else queues)]
    Pause.objects.bulk_create(rows, ignore_conflicts=True)


@transition
def resume(queues: Iterable[str] | None = None) -> None:
    Pause.objects.filter(queue__in=list(names() if queues is None else queues)).delete()
    with connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {CHANNEL}")


@dataclass(frozen=True)
class Worker:
    address: str | None
    queues: list[str]
    since: datetime | None


def workers() -> list[Worker]:
    """The connected workers. Each watcher's `application_name` lists its queues, so none need write a row."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT host(client_addr), application_name, backend_start FROM pg_stat_activity"
            " WHERE datname = current_database() AND starts_with(application_name, %s) ORDER BY 2, 3",
            [APPLICATION],
        )
        return [Worker(host, name.removeprefix(APPLICATION).split(","), at) for host, name, at in cursor]


@dataclass(frozen=True)
class QueueHealth:
    name: str
    workers: int
    due: int
    late_by: timedelta  # the oldest deadline that is due
    unanswered_for: timedelta
    pause: Pause | None

    @property
    def trouble(self) -> str:
        if self.pause:
            return "It is paused."
        if not self.workers:
            return "It has no consumer."
        if self.unanswered_for > _UNANSWERED_LIMIT:
            return "It is not answering: its workers are all busy, stuck, or cut off from Redis."
        return ""


def due_by(now: datetime, queues: Sequence[str]) -> Q:
    """A filter for due deadlines. Their `look_at` is always near, and saying so lets the index be used."""
    return Q(queue__in=queues, look_at__lte=now + _SOON, due_at__lte=now)


def health(workspaces: Sequence[str] | None = None) -> list[QueueHealth]:
    """Each queue's health. Given `workspaces`, `due` and `late_by` count only those."""
    now = timezone.now()
    served = [queue for worker in workers() for queue in worker.queues]
    earliest = sql_functions.call("earliest")
    pauses = Pause.objects.in_bulk()
    queues = _in_order(*served, *(queue for queue, _, _ in earliest), *pauses)
    places = list(Workspace.objects.values_list("name", flat=True)) if workspaces is None else workspaces
    rows = Deadline.objects.filter(due_by(now, queues), workspace__in=places).values_list("queue")
    due = {queue: (count, now - oldest) for queue, count, oldest in rows.annotate(Count("id"), Min("due_at"))}
    return [
        QueueHealth(
            queue,
            served.count(queue),
            *due.get(queue, (0, timedelta(0))),
            unanswered_for=now - min([now, *(look_at for name, _, look_at in earliest if name == queue)]),
            pause=pauses.get(queue),
        )
        for queue in queues
    ]
