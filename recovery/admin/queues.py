"""The screens of queues and deadlines."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html

from recovery.admin.base import DeploymentAdmin, StateAdmin, administered
from recovery.admin.mentions import shown_name
from recovery.admin.pages import Facts, Section, Summary, Table, anchor, badge, list_url
from recovery.base import sql_functions
from recovery.base.admin_sites import register
from recovery.base.durations import span
from recovery.deadlines import queues
from recovery.deadlines.registry import HANDLERS
from recovery.models import Deadline, Pause, Role
from recovery.observability.metrics import FIRED


class PauseForm(forms.Form):
    paused = forms.MultipleChoiceField(
        choices=lambda: [(name, name) for name in queues.names()],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        label="Paused queues",
    )


def queue_table(request: HttpRequest, health: list[queues.QueueHealth]) -> Table:
    def row(queue: queues.QueueHealth) -> list[Any]:
        due = list_url(Deadline, show="due", queue__exact=queue.name)
        state = badge("paused" if queue.pause else "stalled" if queue.trouble else "ok")
        by = f" ({shown_name(request, queue.pause.by) or 'command line'})" if queue.pause else ""
        return [
            queue.name,
            format_html("{} {}{}", state, queue.trouble, by),
            anchor(list_url(Pause), queue.workers) if administered(request) else queue.workers,
            anchor(due, f"{queue.due:,}"),
            anchor(due, span(queue.late_by)) if queue.due else "on time",
        ]

    return Table("Queues", ["Queue", "State", "Workers", "Due now", "Late by"], [row(q) for q in health])


def _lateness(health: list[queues.QueueHealth]) -> Table:
    counts = {
        labels: count for name, labels, count in sql_functions.call("read_counts") if name == FIRED.name
    }
    rows = [
        [queue, *(f"{counts.get(f'{queue} {late}', 0):,}" for late in FIRED.labels["late"])]
        for queue in (one.name for one in health)
    ]
    headers = ["Queue", *(late.replace("_", " ").capitalize() for late in FIRED.labels["late"])]
    return Table(
        "How late deadlines have fired", headers, rows, note="In every workspace, since installation."
    )


@register(Pause)
class QueueAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator = self.is_operator(request)
        health = queues.health(administered(request, Role.VIEWER))
        form = PauseForm(
            request.POST if request.method == "POST" else None,
            initial={"paused": [queue.name for queue in health if queue.pause]},
        )
        if form.is_valid():
            before, after = set(form.initial["paused"]), set(form.cleaned_data["paused"])
            queues.pause(after - before, by=request.user.get_username())
            queues.resume(before - after)
            changes = {"Paused": after - before, "Resumed": before - after}
            said = [f"{verb}: {', '.join(sorted(names))}." for verb, names in changes.items() if names]
            messages.success(request, " ".join(said) or "Nothing was changed.")
            return redirect(request.path)
        workers = Table(
            "Live workers",
            ["Queues", "Address", "Connected"],
            [[", ".join(worker.queues), worker.address, worker.since] for worker in queues.workers()],
            "No worker is connected. Start one with: celery -A config worker",
        )
        return self.page(
            request,
            "Queues",
            sections=[queue_table(request, health), workers, _lateness(health)],
            question="A paused queue finishes the work in hand. What comes due is kept until you resume it.",
            form=form if operator else None,
            submit="Save",
        )


class TroubleFilter(admin.SimpleListFilter):
    title = "trouble"
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("due", "Is due now"), ("failing", "Has failed to fire")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "due":
            return queryset.filter(queues.due_by(timezone.now(), queues.names()))
        return queryset.filter(failures__gt=0) if self.value() == "failing" else queryset


@register(Deadline)
class DeadlineAdmin(StateAdmin):
    list_display = ["kind", "key", "queue_name", "due_at", "failures", "last_error"]
    list_filter = [TroubleFilter, "queue"]
    search_fields = ["key__exact"]
    search_help_text = "A key or a kind"

    @admin.display(description="Queue", ordering="queue")
    def queue_name(self, row: Deadline) -> str:
        return row.queue  # the admin would show a named queue as empty, since it is not among the choices

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        term = search_term.strip()
        # The index begins with the kind, so a key is looked for under each.
        return queryset.filter(Q(kind=term) | Q(kind__in=HANDLERS, key=term)) if term else queryset, False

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
