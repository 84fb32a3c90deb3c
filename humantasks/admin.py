from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from humantasks.access import absences
from humantasks.access.permissions import may_read, unanswerable
from humantasks.access.unanswerable import unanswerable_among
from humantasks.models import Absence, SlackAccount, Task
from humantasks.notifications import notices
from humantasks.tasks import queries
from humantasks.tasks.lifecycle import ending_of
from recovery.admin.base import StateAdmin, run_link
from recovery.admin.form_restore import NoFormRestoreAdmin
from recovery.admin.pages import Button, Facts, Section, Summary, Table
from recovery.auth.access import workspaces
from recovery.models import Role


class Attention(admin.SimpleListFilter):
    title = "need of attention"
    parameter_name = "attention"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("overdue", "Overdue"), ("unanswerable", "Too few people can answer")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if self.value() == "unanswerable":
            return unanswerable_among(queryset)
        return queryset.filter(queries.overdue()) if self.value() == "overdue" else queryset


@admin.register(Task)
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
            "Failed deliveries": " ".join(notices.failures(row)),
        }
        sentence = ending_of(row) or "It is waiting for an answer."
        if unanswerable([row]):
            sentence = "Too few of its assignees can answer it. Reassign it in the inbox, or add people."
        buttons = [Button("Open in the inbox", reverse("inbox:task", args=[row.id]))] if reads else []
        history = [(event.at, str(event), event.comment if reads else "") for event in row.events.all()]
        return [
            Summary(row.status, sentence, buttons),
            Facts("Task", facts),
            Table("History", ["When", "What", "Comment"], history),
        ]


@admin.register(SlackAccount)
class SlackAccountAdmin(NoFormRestoreAdmin):
    """Uses Django's model permissions, as users do: whoever edits an account can answer as anyone."""

    list_display = ["user", "member_id"]
    search_fields = ["member_id"]


@admin.register(Absence)
class AbsenceAdmin(NoFormRestoreAdmin):
    """Absences are added and removed on the inbox's page, so that one form checks them."""

    list_display = ["user", "substitute", "first_day", "last_day", "set_by"]
    list_display_links = None
    actions = None

    def get_queryset(self, request: HttpRequest) -> QuerySet[Absence]:
        return absences.seen_by(request.user)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(workspaces(request.user, Role.ADMIN))

    has_module_permission = has_add_permission = has_view_permission

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("inbox:settings")
