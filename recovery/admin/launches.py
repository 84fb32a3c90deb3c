import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest, JsonResponse
from django.urls import URLPattern, path

from recovery.admin.base import Operation, StateAdmin, badge_column
from recovery.admin.causes import why
from recovery.admin.pages import Button, Facts, Summary, Table, badge, code, link
from recovery.admin.run_control import cancel_and_report
from recovery.base.admin_sites import admin_url, register
from recovery.errors import NotFound, storable
from recovery.ids import parse_id
from recovery.models import Evidence, Role
from recovery.runners import status
from recovery.runners.causes import launch_causes
from recovery.runners.cleanup import clean_now, needs_cleaning
from recovery.runners.models import OPEN, Launch, LaunchState
from recovery.runners.records import Preparation
from recovery.runners.remote.root import OUTPUT_BYTES

_MOST_ROWS = 100
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


@dataclass
class OutputSection:
    state: str
    text: str
    note: str
    follow_url: str | None
    template = "bide/admin/launch_output.html"


def _output(launch: Launch) -> OutputSection:
    cut = f"The last 64 KiB of {launch.output_bytes:,} bytes." if launch.output_bytes > OUTPUT_BYTES else ""
    return OutputSection(
        launch.state,
        storable(_TERMINAL_CODES.sub("", launch.output_text), OUTPUT_BYTES),
        cut if launch.output_bytes else "No output yet." if launch.state in OPEN else "No output.",
        admin_url("recovery_launch_output", launch.id) if launch.state in OPEN else None,
    )


@register(Launch)
class LaunchAdmin(StateAdmin):
    list_display = ["__str__", "status", "sandbox", "attempt", "exit_code", "workspace_id", "created_at"]
    list_filter = ["state"]
    status = badge_column("state", ordering="state")
    search_fields = ["sandbox"]
    search_help_text = "A sandbox's name, or the id of a launch or a run"
    operations = [
        Operation(
            "clean",
            "Clean up",
            "End what is left of this launch, and remove its folder now?",
            lambda request, launch, data: clean_now(launch.id),
            offered=needs_cleaning,
        ),
        Operation(
            "cancel",
            "Cancel run",
            "Cancel this launch's run? The command ends, with every process that it started.",
            lambda request, launch, data: cancel_and_report(request, launch.run, data),
            offered=lambda launch: launch.state in OPEN,
            role=Role.MEMBER,
            danger=True,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Launch]:
        return super().get_queryset(request).defer("output", "checkpoint", "request")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        term = search_term.strip()
        try:
            key = parse_id(term, "launch")
        except NotFound:
            return queryset.filter(sandbox=storable(term)) if term else queryset, False
        return queryset.filter(Q(id=key) | Q(run_id=key)), False

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.output_view)
        return [path("<str:object_id>/output/", view, name="recovery_launch_output"), *super().get_urls()]

    def output_view(self, request: HttpRequest, object_id: str) -> JsonResponse:
        return JsonResponse(vars(_output(self._row(request, object_id))))

    def sections(self, request: HttpRequest, row: Launch) -> list[Any]:
        buttons, action = self.buttons(request, row), status.open_action(row)
        if action and self.may(request, row):
            url = admin_url("recovery_recoveryaction_operate", action.id, "resolve")
            buttons.insert(0, Button("Resolve", url))
        summary = Summary(row.state, status.reason(row), buttons)
        causes = why(request, lambda reader: launch_causes([row.wait], reader)) if row.state in OPEN else []
        if row.state == LaunchState.BLOCKED:
            return [summary, _verdicts(row), _output(row), _facts(row), _events(row)]
        return [summary, *causes, _output(row), _facts(row), _events(row), _verdicts(row)]


def _facts(launch: Launch) -> Facts:
    record, runner = Preparation.of(launch), launch.identity
    return Facts(
        "Launch",
        {
            "Run": link(launch.run),
            "Command": code(shlex.join(launch.argv)),
            "Sandbox": launch.sandbox,
            "Source": launch.source,
            "Commit": record and record.commit,
            "Digest": record and record.digest,
            "Attempt": launch.attempt,
            "Generation": launch.generation,
            "Controller": launch.controller,
            "Lease expires": launch.lease_expires_at,
            "Runner": runner and f"PID {runner.get('pid')} on {runner.get('host')}",
            "Reports": launch.reports,
            "Last report": launch.reported_at,
            "Checkpoint": code(launch.checkpoint, 1000) if launch.checkpoints else None,
            "Created": launch.created_at,
            "Times out": launch.times_out_at,
            "Finished": launch.finished_at,
            "Cleaned up": launch.cleaned_at,
            "Id": str(launch.id),
        },
    )


def _events(launch: Launch) -> Table:
    events = launch.events.order_by("-id")[:_MOST_ROWS]
    rows = [[event.at, event.kind, event.attempt, event.name, event.detail] for event in events]
    note = f"The last {_MOST_ROWS}." if len(rows) == _MOST_ROWS else ""
    return Table("Events", ["When", "Kind", "Attempt", "Event", "Detail"], rows, "None yet.", note)


def _verdicts(launch: Launch) -> Table:
    rows = []
    for item in Evidence.objects.filter(subject=str(launch.wait_id)).order_by("-id")[:_MOST_ROWS]:
        facts = json.loads(item.data)
        rows.append([item.at, badge(item.kind), *(facts.get(name) for name in ("why", "runner", "worker"))])
    return Table("Recovery", ["When", "Verdict", "Why", "Runner", "Worker"], rows, "It has not needed any.")
