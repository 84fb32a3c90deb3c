from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect

from recovery.admin.base import DeploymentAdmin, StateAdmin
from recovery.admin.pages import Facts, Section, Summary, Table, badge
from recovery.deadlines import queues
from recovery.models import Deadline, Pause, Queue


class PauseForm(forms.Form):
    paused = forms.MultipleChoiceField(
        choices=Queue.choices, required=False, widget=forms.CheckboxSelectMultiple, label="Paused queues"
    )


@admin.register(Pause)
class QueueAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator = self.is_operator(request)
        health = queues.health()
        form = PauseForm(
            request.POST if request.method == "POST" else None,
            initial={"paused": [queue.name for queue in health if queue.pause]},
        )
        if form.is_valid():
            queues.pause(form.cleaned_data["paused"], by=request.user.get_username())
            queues.resume(set(Queue.values) - set(form.cleaned_data["paused"]))
            return redirect(request.path)
        rows = [
            [
                queue.name,
                badge("paused" if queue.pause else "blocked" if queue.trouble else "running"),
                queue.workers,
                queue.due,
                queue.trouble + (f" ({queue.pause.by or 'command line'})" if queue.pause else ""),
            ]
            for queue in health
        ]
        return self.page(
            request,
            "Queues",
            sections=[Table("Queues", ["Queue", "State", "Workers", "Due now", "Trouble"], rows)],
            question="A paused queue finishes the work in hand. What comes due is kept until you resume it.",
            form=form if operator else None,
            submit="Save",
        )


class Failing(admin.SimpleListFilter):
    title = "trouble"
    parameter_name = "failing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "Has failed to fire")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(failures__gt=0) if self.value() else queryset


@admin.register(Deadline)
class DeadlineAdmin(StateAdmin):
    list_display = ["kind", "key", "queue", "due_at", "failures", "last_error"]
    list_filter = [Failing, "queue"]
    search_fields = ["key__exact", "kind__exact"]

    def sections(self, request: HttpRequest, row: Deadline) -> list[Section]:
        facts = {
            "Queue": row.queue,
            "Due": row.due_at,
            "Watched at": row.look_at,
            "Workspace": row.workspace_id,
        }
        if row.failures:
            summary = Summary(
                "failed", f"It has failed {row.failures} times and will be tried again: {row.last_error}"
            )
        else:
            summary = Summary("waiting", "It fires when it is due.")
        return [summary, Facts("Deadline", facts)]
