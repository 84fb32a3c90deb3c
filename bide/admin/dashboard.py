"""The admin's first page. Every figure counts only the viewer's workspaces."""

from datetime import timedelta
from itertools import pairwise

from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone

from bide.admin import alarms
from bide.admin.activity import PERIODS, RunActivity
from engagement.models import Message, State
from humantasks.models import Task, TaskStatus
from recovery.admin.base import administered, hidden
from recovery.admin.counts import visible
from recovery.admin.figures import PANELS, Figure, Figures, count, counted_already
from recovery.admin.pages import Section
from recovery.admin.queues import queue_table
from recovery.base.admin_sites import bide_site
from recovery.deadlines import queues
from recovery.ids import first_id
from recovery.models import FINISHED, Role, Run, Status

_TASK_AGES = {
    "under 1 h": timedelta(0),
    "1 h to 1 day": timedelta(hours=1),
    "1 to 7 days": timedelta(days=1),
    "over 7 days": timedelta(days=7),
}


def dashboard(request: HttpRequest) -> HttpResponse:
    workspaces = administered(request, Role.VIEWER)
    if not workspaces:
        return bide_site().index(request)
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["24h"])
    activity = RunActivity(period, workspaces, hidden(request), exact="exact" in request.GET)
    health = queues.health(workspaces)
    attention = alarms.alarms(request, health, period.name)
    sections: list[Section] = [_unfinished(request), _task_ages(request), queue_table(request, health)]
    sections.append(activity.compute_time())
    if visible(request, Message) is not None:
        sections.append(_outbox(request, activity, attention))
    sections += [
        panel(request, attention) for model, panel in PANELS.items() if visible(request, model) is not None
    ]
    context = {
        "title": "Dashboard",
        "attention": attention,
        "unchecked": alarms.unchecked(request),
        "periods": PERIODS,
        "chart": activity,
        "sections": sections,
    }
    return TemplateResponse(request, "bide/admin/dashboard.html", bide_site().each_context(request) | context)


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


def _outbox(request: HttpRequest, activity: RunActivity, found: list[Figure]) -> Figures:
    period = activity.period.name
    figures = [
        count(request, Message, "sent", state__exact=State.SENT, id__gte=first_id(activity.since)),
        counted_already(found, alarms.FAILED_MESSAGES, period),
        count(request, Message, "scheduled", state__exact=State.SCHEDULED),
        counted_already(found, alarms.RETRYING_MESSAGES, period),
        counted_already(found, alarms.LATE_MESSAGES, period),
        counted_already(found, alarms.UNKNOWN_MESSAGES, period),
    ]
    note = f"In the last {period}: sent by when they were made, and failed by when they failed."
    note += " Late is over 5 minutes past due."
    return Figures("Outbox", figures, note)
