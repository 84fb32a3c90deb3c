"""The admin's first page. Every figure counts only the viewer's workspaces."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone

from bide.admin.activity import PERIODS, RunActivity
from bide.admin.figures import Figure, Figures, count
from engagement.models import Message, State
from humantasks.models import Task, TaskStatus
from recovery.admin.base import administered, hidden
from recovery.admin.counts import visible
from recovery.admin.pages import Section, list_url
from recovery.admin.queues import queue_table
from recovery.deadlines import queues
from recovery.ids import first_id
from recovery.models import FINISHED, ActionState, Deadline, Pause, RecoveryAction, Role, Run, Status
from sync.models import Repository

_TASK_AGES = {
    "under 1 h": timedelta(0),
    "1 h to 1 day": timedelta(hours=1),
    "1 to 7 days": timedelta(days=1),
    "over 7 days": timedelta(days=7),
}
_LATE_AFTER = timedelta(minutes=5)


def dashboard(request: HttpRequest) -> HttpResponse:
    workspaces = administered(request, Role.VIEWER)
    if not workspaces:
        return admin.site.index(request)
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["24h"])
    activity = RunActivity(period, workspaces, hidden(request), exact="exact" in request.GET)
    health = queues.health(workspaces)
    sections: list[Section] = [_unfinished(request), _task_ages(request), queue_table(request, health)]
    sections.append(activity.compute_time())
    if visible(request, Message) is not None:
        sections.append(_outbox(request, activity))
    if visible(request, Repository) is not None:
        sections.append(_repositories(request))
    context = {
        "title": "Dashboard",
        "attention": [*_queue_alarms(request, health), *_alarms(request, activity)],
        "periods": PERIODS,
        "chart": activity,
        "sections": sections,
    }
    return TemplateResponse(request, "bide/admin/dashboard.html", admin.site.each_context(request) | context)


def _queue_alarms(request: HttpRequest, health: list[queues.QueueHealth]) -> list[Figure]:
    return [
        Figure(
            f"The {queue.name} queue{queue.trouble.removeprefix('It').partition(':')[0].rstrip('.')}",
            0,
            list_url(Pause) if administered(request) else list_url(Deadline, queue__exact=queue.name),
            "warm" if queue.pause else "bad",
        )
        for queue in health
        if queue.trouble
    ]


def _alarms(request: HttpRequest, activity: RunActivity) -> list[Figure]:
    now, recently = timezone.now(), f"in the last {activity.period.name}"
    failed = activity.total(Status.FAILED)
    alarms = [
        count(
            request,
            RecoveryAction,
            "recovery action|actions to resolve",
            "bad",
            state__exact=ActionState.OPEN,
        ),
        count(request, Run, "blocked run|runs", "bad", status=Status.BLOCKED),
        Figure(
            f"failed {'run' if failed == 1 else 'runs'} {recently}",
            failed and f"{failed:,}",
            activity.url(status=Status.FAILED),
            "bad",
        ),
        count(request, Deadline, "deadline|deadlines failing to fire", "bad", failures__gt=0),
        count(request, Task, "overdue task|tasks", "warm", status__exact=TaskStatus.OPEN, due_at__lte=now),
        _messages(request, f"failed message|messages {recently}", "warm", State.FAILED, activity.since),
        _late_messages(request, "late message|messages"),
        _failing_syncs(request, "repository|repositories failing to sync"),
    ]
    return [alarm for alarm in alarms if alarm.count]


def _unfinished(request: HttpRequest) -> Figures:
    figures = [
        count(request, Run, status, "bad" if status == Status.BLOCKED else "", status=status)
        for status in Status.values
        if status not in FINISHED
    ]
    return Figures("Unfinished runs", figures)


def _task_ages(request: HttpRequest) -> Figures:
    now = timezone.now()
    edges = pairwise([*(first_id(now - age) for age in _TASK_AGES.values()), None])
    figures = []
    for label, (newest, oldest) in zip(_TASK_AGES, edges, strict=True):
        ids = {"id__lt": newest, **({"id__gte": oldest} if oldest else {})}
        figures.append(
            count(request, Task, label, "" if oldest else "warm", status__exact=TaskStatus.OPEN, **ids)
        )
    return Figures("Open tasks, by age", figures)


def _messages(request: HttpRequest, label: str, tone: str, state: State, since: datetime) -> Figure:
    return count(request, Message, label, tone, state__exact=state, id__gte=first_id(since))


def _late_messages(request: HttpRequest, label: str) -> Figure:
    late = timezone.now() - _LATE_AFTER
    return count(request, Message, label, "warm", state__exact=State.SCHEDULED, due_at__lte=late)


def _outbox(request: HttpRequest, activity: RunActivity) -> Figures:
    figures = [
        _messages(request, "sent", "", State.SENT, activity.since),
        _messages(request, "failed", "bad", State.FAILED, activity.since),
        count(request, Message, "scheduled", state__exact=State.SCHEDULED),
        _late_messages(request, "late"),
        count(request, Message, "unknown", "bad", state__exact=State.UNKNOWN, reviewed_at__isnull=True),
    ]
    note = f"Sent and failed are of the last {activity.period.name}. Late is over 5 minutes past due."
    return Figures("Outbox", figures, note)


def _failing_syncs(request: HttpRequest, label: str) -> Figure:
    return count(request, Repository, label, "warm", enabled__exact=1, consecutive_failures__gt=0)


def _repositories(request: HttpRequest) -> Figures:
    healthy: dict[str, Any] = {"enabled__exact": 1, "consecutive_failures": 0}
    figures = [
        count(request, Repository, "synced", **healthy, synced_at__isnull=False),
        count(request, Repository, "not synced yet", **healthy, synced_at__isnull=True),
        _failing_syncs(request, "failing"),
        count(request, Repository, "disabled", enabled__exact=0),
    ]
    return Figures("Repositories", figures)
