"""A run's status in words: why it is in that state, when it will move, and what an operator can do."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Count, Min
from django.utils import timezone

from recovery.base.durations import format_moment, span
from recovery.models import (
    ATTEMPTED,
    FINISHED,
    IN_ORDER,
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
from recovery.runs.causes import Cause, Reader
from recovery.runs.run_causes import MOST_WAITS, apply_summaries, by_kind, causes_of
from recovery.runs.under_way import named, under_way
from recovery.runs.unfinished_work import UNDO_KIND, unfinished_work

_MAX_WAITS = 5


def reason(run: Run, reader: Reader | None = None) -> str:
    """The run's state and its causes, as one text. With no reader, nothing is held back."""
    reader = reader or Reader()
    return with_causes(sentence(run), causes_of(run, reader), reader)


def with_causes(opening: str, causes: Sequence[Cause], reader: Reader) -> str:
    parts = [opening]
    for cause in causes:
        urls = " and ".join(reader.urls(cause))
        parts += [cause.sentence, cause.way_out, f"See {urls}" if urls else ""]
    return " ".join(filter(None, parts))


def sentence(run: Run) -> str:
    """What the run is doing, or what it waits for."""
    if run.status == Status.WAITING:
        calls = run.calls.filter(state__in=[CallState.WAITING, CallState.RUNNING])
        first = list(calls.defer("result").order_by(*IN_ORDER)[:_MAX_WAITS])
        apply_time_limits(first)
        apply_summaries(first)
        waits = [_waiting_for(call) for call in first]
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
        inside = f", in {named(attempts)}" if (attempts := under_way(run)) else ""
        return f"It is running on {run.worker}{inside}."
    if run.status == Status.SUCCEEDED and (latest := run.latest_id) != run.id:
        return f"It started over, and goes on as {latest}."
    undoing = Deadline.objects.filter(kind=UNDO_KIND, key=str(run.id))
    if run.status in (Status.FAILED, Status.CANCELLED) and undoing.exists():
        return f"{run.stop_reason} Its compensation waits for {unfinished_work(run.id) or 'a worker'}."
    return run.stop_reason


def apply_time_limits(calls: Sequence[Call]) -> list[timedelta]:
    """Set `due_at`, in memory only, where the work outside keeps the limit. Returns those yet to start."""
    unlimited = [call for call in calls if call.state == CallState.WAITING and not call.due_at]
    pending = []
    for kind, waits in by_kind(unlimited):
        limits = kind.time_limits(waits)
        for wait in waits:
            if isinstance(limit := limits.get(wait.id), timedelta):
                pending.append(limit)
            else:
                wait.due_at = limit
    return pending


def _waiting_for(call: Call) -> str:
    if call.state == CallState.RUNNING:
        return f"the effect {call} to report"
    if call.queue and not call.due_at:
        is_running = Job.objects.filter(call=call, attempt_id__isnull=False).exists()
        return f"the {call.kind} {call}, {'which is running ' * is_running}on the queue {call.queue}"
    if call.kind in ATTEMPTED and call.due_at:
        return f"attempt {call.attempts + 1} of {call}, at {format_moment(call.due_at)}"
    return call.summary + (f", until {format_moment(call.due_at)}" if call.due_at else "")


def progress_note(run: Run) -> str:
    """For how long the run has been as it is, and when it will next move."""
    if run.status == Status.RUNNING and run.claimed_at:
        return f"It has had that worker for {span(timezone.now() - run.claimed_at)}."
    return _wait_progress(run) if run.status == Status.WAITING else ""


def _wait_progress(run: Run) -> str:
    now, waits = timezone.now(), run.calls.filter(state=CallState.WAITING)
    found = waits.aggregate(opened=Min("created_at"), due=Min("due_at"), count=Count("id"))
    if not found["count"]:
        return ""
    others = list(waits.filter(due_at=None).only("kind", "state", "due_at")[:MOST_WAITS])
    pending = apply_time_limits(others)
    due = min(filter(None, [found["due"], *(wait.due_at for wait in others)]), default=None)
    waited = f"It has waited {span(now - found['opened'])}"
    if due is None and pending:
        return f"{waited}. Its time limit of {span(min(pending))} counts from when the work begins."
    if due is None:
        return f"{waited}, and has no time limit."
    if due > now:
        which = "its time is up" if found["count"] == 1 else "the first time limit is"
        return f"{waited}, and {which} in {span(due - now)}."
    return f"Its time was up {span(now - due)} ago."


def allowed_actions(run: Run) -> list[str]:
    allowed = {
        "resolve": run.actions.filter(state=ActionState.OPEN).exists(),
        "retry": run.can_be_retried,
        "fork": run.status in FINISHED and run.origin != Origin.COMPENSATION and run.calls.exists(),
        "cancel": run.status not in FINISHED,
    }
    return [action for action, offered in allowed.items() if offered]
