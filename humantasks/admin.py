from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from humantasks.models import Task
from humantasks.people import may_answer
from recovery.admin.base import StateAdmin
from recovery.admin.pages import Button, Facts, Section, Summary, link


@admin.register(Task)
class TaskAdmin(StateAdmin):
    list_display = ["title", "to", "status", "outcome", "workspace_id", "created_at", "expires_at"]
    list_filter = ["status"]
    search_fields = ["title"]

    def sections(self, request: HttpRequest, row: Task) -> list[Section]:
        inbox = Button("Open in the inbox", reverse("inbox:task", args=[row.id]))
        facts = {
            "Run": link(row.run),
            "For": ", ".join(row.to),
            "Comment": row.comment,
            "Opened": row.created_at,
            "Expires": row.expires_at,
            "Closed": row.closed_at,
        }
        sentence = row.ending or "It is waiting for an answer."
        return [
            Summary(row.status, sentence, [inbox] if may_answer(request.user, row) else []),
            Facts("Task", facts),
        ]
