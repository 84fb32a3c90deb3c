"""When a run will move next, and what stands in its way. It follows the sentence of `explaining.reason`."""

from django.db.models import Count, Min
from django.utils import timezone

from recovery.base.durations import span
from recovery.deadlines import queues
from recovery.models import Deadline, Queue, Run
from recovery.models.runs import CallState, Status
from recovery.runs import queries
from recovery.runs.waits import WAIT_DUE


def outlook(run: Run) -> str:
    if run.status == Status.QUEUED:
        return _obstacle(Queue.RUNS, queries.WAKE.name, run.id)
    if run.status == Status.RUNNING and run.claimed_at and run.claim_expires_at:
        if run.claim_expires_at < timezone.now():
            return "Its worker has stopped renewing the lease. Another takes over once one is running."
        return f"It has had that worker for {span(timezone.now() - run.claimed_at)}."
    return _of_waits(run) if run.status == Status.WAITING else ""


def _of_waits(run: Run) -> str:
    now, waits = timezone.now(), run.calls.filter(state=CallState.WAITING)
    found = waits.aggregate(opened=Min("created_at"), due=Min("due_at"), count=Count("id"))
    if not found["count"]:
        return ""
    waited = f"It has waited {span(now - found['opened'])}"
    if found["due"] is None:
        return f"{waited}, and has no time limit."
    if found["due"] > now:
        which = "its time is up" if found["count"] == 1 else "the first time limit is"
        return f"{waited}, and {which} in {span(found['due'] - now)}."
    overdue = waits.filter(due_at=found["due"]).values_list("id", flat=True).first()
    obstacle = _obstacle(Queue.TIMERS, WAIT_DUE.name, overdue)
    return f"Its time was up {span(now - found['due'])} ago. {obstacle}".strip()


def _obstacle(queue: Queue, kind: str, key: object) -> str:
    failing = Deadline.objects.filter(kind=kind, key=str(key), failures__gt=0).first()
    if failing:
        return f"Its deadline has failed to fire, and will be tried again: {failing.last_error}."
    trouble = next(health.trouble for health in queues.health(workspaces=[]) if health.name == queue)
    return trouble and f"The {queue} queue{trouble.removeprefix('It')}"
