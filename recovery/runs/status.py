"""A run's status in words: why it is in that state, when it will move, and what an operator can do."""

from django.db.models import Count, Min
from django.utils import timezone

from recovery.base.durations import format_moment, span
from recovery.deadlines import queues
from recovery.models import (
    ATTEMPTED,
    FINISHED,
    IN_ORDER,
    JOB_KIND,
    ActionState,
    Call,
    CallState,
    Deadline,
    Job,
    Origin,
    Pause,
    Queue,
    Run,
    Status,
)
from recovery.runs import queries
from recovery.runs.unfinished_work import UNDO_KIND, unfinished_work
from recovery.runs.waits import WAIT_DUE

_MAX_WAITS = 5


def reason(run: Run) -> str:
    if run.status == Status.WAITING:
        calls = run.calls.filter(state__in=[CallState.WAITING, CallState.RUNNING])
        waits = [_waiting_for(call) for call in calls.defer("result").order_by(*IN_ORDER)[:_MAX_WAITS]]
        more = calls.count() - _MAX_WAITS if len(waits) == _MAX_WAITS else 0
        return f"It is waiting for {'; and for '.join(waits)}{f'; and for {more} more' if more else ''}."
    if run.status == Status.QUEUED:
        if Pause.objects.filter(queue=Queue.RUNS).exists():
            return "It is ready, but the runs queue is paused."
        for place in run.slots.filter(held=False):
            return f"It is held back because {place.about}."
        if run.misfit_since:
            return f"It is being tried again in case a deploy is under way. {run.stop_reason}"
        return "It is waiting for a worker."
    if run.status == Status.RUNNING:
        return f"It is running on {run.worker}."
    if run.status == Status.SUCCEEDED and (latest := run.latest_id) != run.id:
        return f"It started over, and goes on as {latest}."
    undoing = Deadline.objects.filter(kind=UNDO_KIND, key=str(run.id))
    if run.status in (Status.FAILED, Status.CANCELLED) and undoing.exists():
        return f"{run.stop_reason} Its compensation waits for {unfinished_work(run.id) or 'a worker'}."
    return run.stop_reason


def _waiting_for(call: Call) -> str:
    if call.state == CallState.RUNNING:
        return f"the effect {call} to report"
    if call.queue and not call.due_at:
        return f"the {call.kind} {call}, {_on_its_queue(call)}"
    if call.kind in ATTEMPTED and call.due_at:
        return f"attempt {call.attempts + 1} of {call}, at {format_moment(call.due_at)}"
    return call.summary + (f", until {format_moment(call.due_at)}" if call.due_at else "")


def _on_its_queue(call: Call) -> str:
    queue = f"the queue {call.queue}"
    if Job.objects.filter(call=call, attempt_id__isnull=False).exists():
        return f"which is running on {queue}"
    if Pause.objects.filter(queue=call.queue).exists():
        return f"on {queue}, which is paused"
    if failing := Deadline.objects.filter(kind=JOB_KIND, key=str(call.id), failures__gt=0).first():
        return (
            f"which a worker of {queue} could not load ({failing.last_error}): check its BIDE_FLOWS and keys"
        )
    if not any(call.queue in worker.queues for worker in queues.workers()):
        return f"on {queue}, which has no worker: start one with -Q {call.queue}"
    return f"on {queue}"


def progress_note(run: Run) -> str:
    """The sentence that follows `reason`: when the run will next move, and what stands in its way."""
    if run.status == Status.QUEUED:
        return _obstacle(Queue.RUNS, queries.WAKE.name, run.id)
    if run.status == Status.RUNNING and run.claimed_at and run.claim_expires_at:
        if run.claim_expires_at < timezone.now():
            return "Its worker has stopped renewing the lease. Another takes over once one is running."
        return f"It has had that worker for {span(timezone.now() - run.claimed_at)}."
    return _wait_progress(run) if run.status == Status.WAITING else ""


def _wait_progress(run: Run) -> str:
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


def allowed_actions(run: Run) -> list[str]:
    allowed = {
        "resolve": run.actions.filter(state=ActionState.OPEN).exists(),
        "retry": run.can_be_retried,
        "fork": run.status in FINISHED and run.origin != Origin.COMPENSATION and run.calls.exists(),
        "cancel": run.status not in FINISHED,
    }
    return [action for action, offered in allowed.items() if offered]
