"""Everything that can be failing or stuck. The dashboard is all clear only when none of it is."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Model, OuterRef, Q, Subquery, UUIDField
from django.db.models.functions import Greatest
from django.http import HttpRequest
from django.utils import timezone

from engagement.models import UNSENT, Message, Retention, Send, State
from engagement.models.sends import FAULTY
from engagement.retention.tables import TABLES
from humantasks.access.unanswerable import unanswerable_among
from humantasks.models import BareWait, Task, TaskStatus
from recovery.admin.alarms import ALARMS, Alarm, inflect
from recovery.admin.base import WorkspaceAdmin, administered, hidden
from recovery.admin.counts import capped_count, visible
from recovery.admin.figures import PANELS, TROUBLES, Figure, count, count_alarm
from recovery.admin.pages import list_url
from recovery.auth.hidden_runs import flows_with_runs
from recovery.base.admin_sites import bide_site
from recovery.base.durations import span
from recovery.deadlines.queues import QueueHealth
from recovery.models import (
    UNFINISHED,
    ActionState,
    Call,
    CallState,
    Deadline,
    FlowControl,
    Pause,
    Receipt,
    RecoveryAction,
    Role,
    Run,
    Schedule,
    Status,
    Workspace,
)
from recovery.models.runs import RETRYING
from recovery.runners.cleanup import NOT_CLEANED
from recovery.runners.models import OPEN, Launch, LaunchState
from recovery.runs.deadlocks import deadlocked_runs
from recovery.runs.definitions import FLOWS
from recovery.transfers.models import Publication
from recovery.transfers.phases import Phase, PublicationState

LATE_AFTER = timedelta(minutes=5)
_PRUNE_OVERDUE_AFTER = timedelta(days=2)


def _attempt_failed(path: str = "") -> Q:
    """An attempt is counted when it is claimed, so one that is under way has not failed yet."""
    return Q((f"{path}attempts__gt", 1)) | Q((f"{path}attempts", 1), (f"{path}attempt_id", None))


def _held_by_a_pause() -> Q:
    stopped = Q(workspace__in=list(Workspace.objects.filter(concurrency=0).values_list("name", flat=True)))
    for control in FlowControl.objects.filter(Q(paused=True) | Q(concurrency=0)):
        stopped |= Q(workspace=control.workspace_id, flow=control.flow)
    return stopped & Q(status=Status.QUEUED)


def _parked_without_a_flow() -> Q:
    workspaces = list(Workspace.objects.values_list("name", flat=True))
    gone = [flow for flow in flows_with_runs(workspaces) if flow not in FLOWS]
    # Ids rise with time, so the waiting runs that began after those flows had gone need not be read.
    # With a range and this order, PostgreSQL cannot choose to walk the primary key in search of the flow.
    runs = Run.objects.filter(workspace=OuterRef("name")).order_by("-flow", "-id").values("id")
    found = Q(pk__in=[])
    if gone:
        last = Greatest(
            *(Subquery(runs.filter(flow__range=(flow, flow))[:1]) for flow in gone),
            None,
            output_field=UUIDField(),
        )
        for name, id in Workspace.objects.annotate(last=last).values_list("name", "last"):
            found |= Q(workspace=name, id__lte=id) if id else Q()
    return found & Q(status=Status.WAITING, flow__in=gone)


def _retrying_transfers() -> Q:
    return _attempt_failed("transfer__") & Q(state__in=[PublicationState.PENDING, PublicationState.STREAMING])


Alarm(Run, "failed", "failed run|runs", "bad", lambda: Q(status=Status.FAILED), "finished_at")
Alarm(Run, "paused", "run|runs held by a paused flow or a limit of 0", "warm", _held_by_a_pause)
Alarm(
    Run, "deadlocked", "run|runs deadlocked over a limit's slots", "bad", lambda: Q(id__in=deadlocked_runs())
)
Alarm(
    Run,
    "flowless",
    "waiting run|runs whose flow the web process has not loaded",
    "bad",
    _parked_without_a_flow,
)
Alarm(
    Run,
    "retrying",
    "run|runs retrying a step or an effect",
    "warm",
    lambda: Q(status__in=UNFINISHED, id__in=Call.objects.filter(RETRYING).values("run")),
)
Alarm(
    Run,
    "mismatch",
    "run|runs that the deployed code cannot continue",
    "bad",
    lambda: Q(status__in=[Status.QUEUED, Status.RUNNING], misfit_since__isnull=False),
)
Alarm(
    Run,
    "taskless",
    "run|runs that asked while tasks were switched off",
    "warm",
    lambda: Q(id__in=BareWait.objects.filter(wait__state=CallState.WAITING).values("wait__run")),
)
Alarm(
    Receipt,
    "rejected",
    "signal|signals to an unfinished run rejected",
    "warm",
    lambda: Q(rejected_by__isnull=False, rejected_by__status__in=UNFINISHED),
    "accepted_at",
)
Alarm(
    Schedule,
    "skipping",
    "schedule|schedules that skipped or missed its|their last time",
    "warm",
    lambda: Q(paused=False, last_outcome__iregex=r"(^|: )(skipped|missed)"),
)
Alarm(
    Schedule,
    "flowless",
    "schedule|schedules whose flow is not loaded",
    "bad",
    lambda: Q(paused=False) & ~Q(flow__in=list(FLOWS)),
)
FAILED_MESSAGES = Alarm(
    Message, "failed", "failed message|messages", "bad", lambda: Q(state=State.FAILED), "ended_at"
)
RETRYING_MESSAGES = Alarm(
    Message,
    "retrying",
    "message|messages failing and being retried",
    "warm",
    lambda: Q(*(Q(state=state) for state in UNSENT), _connector=Q.OR) & _attempt_failed(),
)
UNKNOWN_MESSAGES = Alarm(
    Message,
    "unknown",
    "message|messages that may not have arrived",
    "bad",
    lambda: Q(state=State.UNKNOWN, reviewed_at=None),
)
LATE_MESSAGES = Alarm(
    Message,
    "late",
    "late message|messages",
    "warm",
    lambda: Q(state=State.SCHEDULED, due_at__lte=timezone.now() - LATE_AFTER),
)
Alarm(
    Send,
    "faulty",
    "message|messages dropped for a bad template, a bad recipient or a ceiling",
    "warm",
    lambda: FAULTY,
    "created_at",
)
Alarm(
    Launch,
    "failed",
    "launch|launches that failed or timed out",
    "bad",
    lambda: Q(state__in=[LaunchState.FAILED, LaunchState.TIMED_OUT]),
    "finished_at",
)
Alarm(
    Launch,
    "retrying",
    "launch|launches failing and being retried",
    "warm",
    lambda: Q(state__in=[state for state in OPEN if state != LaunchState.BLOCKED]) & _attempt_failed(),
)
Alarm(
    Launch,
    "uncleaned",
    "launch|launches that could not be cleaned up",
    "warm",
    lambda: Q(cleaned_at=None, stop_reason__contains=NOT_CLEANED),
)
Alarm(
    Publication,
    "failed",
    "failed file transfer|transfers",
    "bad",
    lambda: Q(state=PublicationState.CANCELLED, transfer__phase=Phase.FAILED),
    "finished_at",
)
Alarm(
    Publication, "retrying", "file transfer|transfers failing and being retried", "warm", _retrying_transfers
)


def alarms(request: HttpRequest, health: list[QueueHealth], period: str) -> list[Figure]:
    """What needs attention, the worst first. One with a count of 0 is about the whole deployment."""
    # These have a filter of their own on their lists.
    counted = [
        count(
            request,
            RecoveryAction,
            "recovery action|actions to resolve",
            "bad",
            state__exact=ActionState.OPEN,
        ),
        count(request, Run, "blocked run|runs", "bad", status=Status.BLOCKED),
        count(request, Deadline, "deadline|deadlines failing to fire", "bad", failures__gt=0),
        count(
            request,
            Task,
            "overdue task|tasks",
            "warm",
            status__exact=TaskStatus.OPEN,
            due_at__lte=timezone.now(),
        ),
    ]
    counted.append(_unanswerable(request))
    counted += [
        count_alarm(request, alarm, period) for model in _watched() for alarm in ALARMS[model].values()
    ]
    found = [*_queues(request, health), *_deployment(request), *(one for one in counted if one.count)]
    return sorted(found, key=lambda figure: figure.tone != "bad")


def _watched() -> list[type[Model]]:
    """The models with alarms. Those of an app with a panel come last, though it registers them first."""
    return sorted(ALARMS, key=lambda model: model in PANELS)


def _unanswerable(request: HttpRequest) -> Figure:
    tasks = visible(request, Task)
    found = 0 if tasks is None else capped_count(unanswerable_among(tasks))
    label = inflect("task|tasks that too few people can answer", found)
    return Figure(label, found, list_url(Task, attention="unanswerable"), "bad")


def _queues(request: HttpRequest, health: list[QueueHealth]) -> Iterator[Figure]:
    for queue in health:
        due = list_url(Deadline, show="due", queue__exact=queue.name)
        if queue.trouble:
            label = f"The {queue.name} queue{queue.trouble.removeprefix('It').partition(':')[0].rstrip('.')}"
            url = list_url(Pause) if administered(request) else due
            yield Figure(label, 0, url, "warm" if queue.pause else "bad")
        elif queue.late_by > LATE_AFTER:
            yield Figure(f"The {queue.name} queue is {span(queue.late_by)} behind", 0, due, "warm")


def _deployment(request: HttpRequest) -> Iterator[Figure]:
    for model, find in TROUBLES.items():
        if visible(request, model) is not None and (trouble := find()):
            yield Figure(trouble, 0, list_url(model), "warm")
    if visible(request, Retention) is not None and (trouble := _prune_trouble()):
        yield Figure(trouble, 0, list_url(Retention), "warm")


def _prune_trouble() -> str:
    retention = Retention.objects.first() or Retention()
    tables = [table for table in TABLES.values() if table.days(retention)]
    results = [retention.results[table.name] for table in tables if table.name in retention.results]
    if any(result["error"] for result in results):
        return "The last prune failed"
    recent = timezone.now() - _PRUNE_OVERDUE_AFTER
    if any(datetime.fromisoformat(result["at"]) > recent for result in results):
        return ""
    has_work = any(table.expired(retention).exists() for table in tables)
    return "The nightly prune is overdue: check that Celery beat is running" if has_work else ""


def unchecked(request: HttpRequest) -> list[str]:
    """What the alarms leave out in some workspace of the viewer's, because the viewer may not see it."""

    def is_closed(model: type[Model]) -> bool:
        screen = bide_site().get_model_admin(model)
        role = screen.view_role if isinstance(screen, WorkspaceAdmin) else Role.ADMIN
        everywhere = administered(request, role) == administered(request, Role.VIEWER)
        return not screen.has_view_permission(request) or (model in ALARMS and not everywhere)

    watched: list[type[Model]] = [*_watched(), Retention, *TROUBLES]
    models = [model for model in watched if bide_site().is_registered(model)]
    names = [str(model._meta.verbose_name_plural) for model in models if is_closed(model)]
    return [*names, "deadlines", "hidden flows"] if hidden(request) else names
