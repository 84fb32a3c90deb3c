from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from recovery.admin.base import Operation, StateAdmin, administered
from recovery.admin.pages import (
    Button,
    Facts,
    Section,
    Summary,
    Table,
    badge,
    code,
    link,
    page_url,
    span,
    value,
)
from recovery.errors import BideError, NotFound
from recovery.ids import parse_id
from recovery.models import Call, Receipt, Role, Run
from recovery.models.actions import ActionState
from recovery.models.runs import FINISHED, Status
from recovery.runs import explaining
from recovery.runs.definitions import FLOWS
from recovery.runs.endings import cancel_run, retry_run
from recovery.runs.failures import Failure
from recovery.runs.starting import RunHandle, start_run

_MOST_ROWS = 200
_PREVIEW = 300
_WORK = ["step", "effect", "race"]


class StartForm(forms.Form):
    flow = forms.ChoiceField(choices=lambda: [(name, name + _parameters(name)) for name in sorted(FLOWS)])
    input = forms.JSONField(required=False, help_text='Its arguments by name, such as {"order": "A-17"}.')
    key = forms.CharField(required=False, help_text="Optional. The same key gives the same run.")
    workspace = forms.ChoiceField()

    def __init__(self, data: Any, workspaces: list[str]) -> None:
        super().__init__(data, initial={"input": {}, "workspace": "default"})
        self.fields["workspace"] = forms.ChoiceField(choices=[(name, name) for name in workspaces])


def _parameters(flow: str) -> str:
    return f"({', '.join(FLOWS[flow].signature.parameters)})"


@admin.register(Run)
class RunAdmin(StateAdmin):
    list_display = ["__str__", "state", "workspace_id", "created_at", "finished_at", "compute"]
    list_filter = ["status"]
    search_fields = ["key"]
    search_help_text = "A key, a flow's name or an id"
    operations = [
        Operation(
            "retry",
            "Retry",
            "Resume this run? The call that failed gets a fresh budget, and no other is repeated.",
            lambda request, run, data: retry_run(run.id),
            offered=lambda run: run.status == Status.FAILED and run.retryable,
        ),
        Operation(
            "cancel",
            "Cancel run",
            "Cancel this run and its children? Its open tasks are withdrawn.",
            lambda request, run, data: cancel_run(run.id, by=request.user.get_username()),
            offered=lambda run: run.status not in FINISHED,
            role=Role.MEMBER,
            danger=True,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return super().get_queryset(request).defer("input", "result", "traceback")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        term = search_term.strip()
        try:
            return queryset.filter(Q(id=parse_id(term, "run")) | Q(key=term)), False
        except NotFound:
            return queryset.filter(Q(key=term) | Q(flow=term)) if term else queryset, False

    @admin.display(description="status", ordering="status")
    def state(self, run: Run) -> str:
        return badge(run.status)

    @admin.display(description="compute time")
    def compute(self, run: Run) -> str:
        return span(timedelta(milliseconds=run.compute_ms))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, role=Role.MEMBER)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = StartForm(request.POST or None, administered(request, Role.MEMBER))
        if form.is_valid():
            given = form.cleaned_data
            try:
                handle: RunHandle[Any] = start_run(
                    given["flow"],
                    given["input"],
                    key=given["key"] or None,
                    workspace=given["workspace"],
                    started_by=request.user.pk,
                )
                return redirect(page_url(Run(id=handle.id)))
            except BideError as error:
                form.add_error(None, str(error))
        return self.page(request, "Start a run", form=form, submit="Start")

    def sections(self, request: HttpRequest, row: Run) -> list[Section]:
        reviews = [
            Button(f"Review: {str(action).lower()}", page_url(action))
            for action in row.actions.filter(state=ActionState.OPEN)[:20]
        ]
        calls = row.calls.defer("result").annotate(preview=Left("result", _PREVIEW + 1))
        return [
            Summary(row.status, explaining.reason(row), reviews + self.buttons(request, row)),
            _facts(row),
            _steps(calls.filter(kind__in=_WORK)),
            _waits(calls.exclude(kind__in=_WORK)),
            _receipts(row),
            _segments(row),
        ]


def _facts(run: Run) -> Facts:
    return Facts(
        "Run",
        {
            "Id": str(run.id),
            "Key": run.key,
            "Workspace": run.workspace_id,
            "Parent": link(run.parent),
            "Input": value(run.input),
            "Result": value(run.result) if run.status == Status.SUCCEEDED else None,
            "Traceback": run.traceback and code(run.traceback),
            "Started": run.created_at,
            "Finished": run.finished_at,
            "Compute time": span(timedelta(milliseconds=run.compute_ms)),
            "Revision": run.revision,
            "Code version": run.code_version,
            "Policy version": run.policy_version,
        },
    )


def _latest(rows: QuerySet[Any]) -> tuple[list[Any], str]:
    found = list(rows.order_by("-id")[:_MOST_ROWS])[::-1]
    return found, f"The last {_MOST_ROWS} of {rows.count():,}." if len(found) == _MOST_ROWS else ""


def _ending(call: Any) -> str | None:
    if call.state == "succeeded":
        return None if call.preview == "null" else code(call.preview, _PREVIEW)
    return call.stop_reason or (str(Failure.read(call.error)) if call.error else None)


def _steps(calls: QuerySet[Call]) -> Table:
    found, note = _latest(calls)
    rows = [[c, c.kind, badge(c.state), c.attempts, c.settled_at, _ending(c)] for c in found]
    return Table("Steps", ["Call", "Kind", "State", "Attempts", "Ended", "Result"], rows, "None yet.", note)


def _waits(calls: QuerySet[Call]) -> Table:
    found, note = _latest(calls)
    children = Run.objects.filter(parent_call_id__in=[call.id for call in found]).defer("input", "result")
    child = {run.parent_call_id: run for run in children}
    rows = [
        [c, link(child.get(c.id), c.summary) or c.summary, badge(c.state), c.due_at, c.settled_at, c.id]
        for c in found
    ]
    return Table("Waits", ["Call", "For", "State", "Due", "Ended", "Id"], rows, "None yet.", note)


def _receipts(run: Run) -> Table:
    found, note = _latest(Receipt.objects.filter(wait__run=run).select_related("wait").defer("wait__result"))
    rows = [
        [link(r, str(r.wait)), r.sender, badge(r.state), r.accepted_at, code(r.payload, _PREVIEW)]
        for r in found
    ]
    return Table("Receipts", ["Wait", "From", "State", "Accepted", "Payload"], rows, "None yet.", note)


def _segments(run: Run) -> Table:
    found, note = _latest(run.segments.all())
    rows = [
        [
            s.started_at,
            span(s.ended_at - s.started_at),
            badge(s.closure),
            s.worker,
            s.code_version,
            s.policy_version,
        ]
        for s in found
    ]
    if run.status == Status.RUNNING:
        rows.append(
            [run.claimed_at, None, badge(run.status), run.worker, run.code_version, run.policy_version]
        )
    headers = ["Started", "Took", "Closed as", "Worker", "Code", "Policy"]
    return Table("Compute segments", headers, rows, "No worker has run it yet.", note)


@admin.register(Receipt)
class ReceiptAdmin(StateAdmin):
    list_display = ["correlation", "idempotency_key", "state", "sender", "workspace_id", "accepted_at"]
    list_filter = ["state"]
    search_fields = ["correlation__exact", "idempotency_key__exact"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Receipt]:
        return super().get_queryset(request).defer("payload")

    def sections(self, request: HttpRequest, row: Receipt) -> list[Section]:
        facts = {
            "Correlation": row.correlation,
            "Idempotency key": row.idempotency_key,
            "From": row.sender,
            "Run": link(row.wait.run if row.wait else None),
            "Payload": value(row.payload),
            "Digest": row.digest,
            "Accepted": row.accepted_at,
            "Consumed": row.consumed_at,
        }
        sentence = "It resolved a wait." if row.wait else "It is kept until a run waits for its correlation."
        return [Summary(row.state, sentence), Facts("Receipt", facts)]
