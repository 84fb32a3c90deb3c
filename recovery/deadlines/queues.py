"""The operator's view of the queues, and pausing them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from recovery import statements
from recovery.deadlines.watch import APPLICATION, CHANNEL
from recovery.models import Deadline, Pause, Queue
from recovery.transactions import transition

_SILENCE = timedelta(seconds=30)


@transition
def pause(queues: Iterable[str] = Queue.values, by: str = "") -> None:
    """Work in hand finishes. Deadlines stay in the table, and fire after `resume`."""
    Pause.objects.bulk_create([Pause(queue=queue, by=by) for queue in queues], ignore_conflicts=True)


@transition
def resume(queues: Iterable[str] = Queue.values) -> None:
    Pause.objects.filter(queue__in=list(queues)).delete()
    with connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {CHANNEL}")


@dataclass(frozen=True)
class QueueHealth:
    name: str
    workers: int
    due: int
    unanswered_for: timedelta
    pause: Pause | None

    @property
    def trouble(self) -> str:
        if self.pause:
            return "It is paused."
        if not self.workers:
            return "It has no consumer."
        if self.unanswered_for > _SILENCE:
            return "It is not answering: its workers are all busy, stuck, or cut off from Redis."
        return ""


def health() -> list[QueueHealth]:
    now = timezone.now()
    # Each worker's watch names its queues in its connection, so idle workers need write nothing.
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT application_name FROM pg_stat_activity"
            " WHERE datname = current_database() AND starts_with(application_name, %s)",
            [APPLICATION],
        )
        served = [queue for (name,) in cursor for queue in name.removeprefix(APPLICATION).split(",")]
    lanes = statements.call("lanes")
    pauses = Pause.objects.in_bulk()
    return [
        QueueHealth(
            name=queue,
            workers=served.count(queue),
            due=Deadline.objects.filter(queue=queue, due_at__lte=now).count(),
            unanswered_for=now - min([now, *(look_at for lane, _, look_at in lanes if lane == queue)]),
            pause=pauses.get(queue),
        )
        for queue in Queue.values
    ]
