"""Gauges and invariants of tasks, for `/metrics` and `bide doctor`."""

from django.db.models import Count, Q, QuerySet

from humantasks.access.unanswerable import unanswerable_among
from humantasks.models import Task, WorkState
from humantasks.tasks import queries
from humantasks.tasks.reminders import REMIND
from recovery.base.invariants import invariant
from recovery.base.metrics import Gauge, Readings
from recovery.deadlines.arm import has_deadline
from recovery.models import FINISHED, CallState


def _open_tasks() -> Readings:
    rows = Task.objects.filter(queries.OPEN).values_list("work_state").annotate(count=Count("*"))
    return {(state,): count for state, count in rows}


Gauge("bide_tasks_open", "Open tasks.", _open_tasks, work_state=WorkState.values)
Gauge(
    "bide_tasks_overdue",
    "Open tasks that are past their due date.",
    lambda: {(): Task.objects.filter(queries.overdue()).count()},
)
Gauge(
    "bide_tasks_unanswerable",
    "Open tasks that too few people can answer.",
    lambda: {(): unanswerable_among(Task.objects.all()).count()},
)


@invariant(
    "An open task whose run is not waiting for it",
    "No answer to it can count. Read its run's page to see how the wait ended.",
)
def _open_without_wait() -> QuerySet[Task]:
    # The run itself may be queued or running, for the sake of another branch.
    return Task.objects.filter(queries.OPEN, ~Q(wait__state=CallState.WAITING) | Q(run__status__in=FINISHED))


@invariant("A closed task whose run still waits for it", "Answer it at POST /api/v1/waits/{id}/resolve.")
def _closed_early() -> QuerySet[Task]:
    return Task.objects.filter(~queries.OPEN, wait__state=CallState.WAITING)


@invariant(
    "A task with a reminder or an escalation to come, and no deadline",
    "It can still be answered, and will still expire. Reassign it to tell people now.",
)
def _reminder_without_deadline() -> QuerySet[Task]:
    return Task.objects.filter(queries.OPEN, ~has_deadline(REMIND)).exclude(schedule={})
