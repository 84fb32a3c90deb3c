from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse

from humantasks.access.handovers import may_reassign
from humantasks.access.permissions import may_read, unanswerable
from humantasks.access.unanswerable import unanswerable_among
from humantasks.models import Task
from humantasks.notifications import notices
from humantasks.notifications.causes import masked
from humantasks.tasks import queries
from humantasks.tasks.cause_links import manage_path
from humantasks.tasks.causes import task_causes
from humantasks.tasks.lifecycle import ending_of
from recovery.admin.base import StateAdmin, run_link
from recovery.admin.causes import why
from recovery.admin.pages import Button, Facts, Section, Summary, Table
from recovery.base.admin_sites import register


class Attention(admin.SimpleListFilter):
    title = "need of attention"
    parameter_name = "attention"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("overdue", "Overdue"), ("unanswerable", "Too few people can answer")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if self.value() == "unanswerable":
            return unanswerable_among(queryset)
        return queryset.filter(queries.overdue()) if self.value() == "overdue" else queryset


@register(Task)
class TaskAdmin(StateAdmin):
    list_display = ["title", "to", "status", "claimed_by", "outcome", "workspace_id", "created_at", "due_at"]
    list_filter = ["status", Attention, "work_state", "priority"]
    search_fields = ["title"]

    def sections(self, request: HttpRequest, row: Task) -> list[Section]:
        reads = may_read(request.user, row)
        facts = {
            "Run": run_link(request, row.run),
            "Wait token": row.wait_id,
            "For": ", ".join(row.to),
            "Work state": f"{row.get_work_state_display()} {row.claimed_by and f'({row.claimed_by})'}",
            "Priority": row.get_priority_display(),
            "Approvals": f"{row.approvals} of {row.quorum}",
            "Opened": row.created_at,
            "Due": row.due_at,
            "Expires": row.expires_at,
            "Closed": row.closed_at,
            "Failed deliveries": masked(" ".join(notices.failures(row))),
        }
        sentence = ending_of(row) or "It is waiting for an answer."
        if unanswerable([row]):
            sentence = "Too few of its assignees can answer it."
        buttons = [Button("Open in the inbox", reverse("inbox:task", args=[row.id]))] if reads else []
        if may_reassign(request.user, row):
            buttons.append(Button("Reassign", manage_path(row)))
        history = [(event.at, str(event), event.comment if reads else "") for event in row.events.all()]
        return [
            Summary(row.status, sentence, buttons),
            *why(request, lambda reader: task_causes([row] if row.is_open else [], reader)),
            Facts("Task", facts),
            Table("History", ["When", "What", "Comment"], history),
        ]
