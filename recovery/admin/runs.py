from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.utils.html import format_html

from recovery.admin import run_control, run_erasure, run_files, run_start
from recovery.admin.base import StateAdmin, badge_column
from recovery.admin.causes import why
from recovery.admin.pages import Button, Facts, Section, Summary, link, page_url, value
from recovery.admin.run_history import history, labels
from recovery.admin.run_search import RunList
from recovery.auth import visibility
from recovery.base.admin_sites import register
from recovery.base.durations import span
from recovery.models import ActionState, Receipt, Role, Run
from recovery.runs import status
from recovery.runs.run_causes import causes_of
from recovery.runs.signal_causes import nearly_waited_for
from recovery.runs.status import progress_note
from recovery.templatetags.bide_admin import cell

_LONGEST_KEY = 24


@register(Run)
class RunAdmin(StateAdmin):
    list_display = ["name", "state", "tags", "workspace_id", "started", "took", "compute"]
    list_before_template: Any = "bide/admin/run_search.html"
    sortable_by = ["compute"]
    state = badge_column("status")
    add_role = Role.MEMBER
    operations = [*run_control.OPERATIONS, run_erasure.ERASE]
    actions = [run_control.cancel_selected, run_control.retry_selected]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return super().get_queryset(request).defer("input", "result", "traceback")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return RunList

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.file_view)
        return [
            path("<str:object_id>/files/<slug:file_id>/", view, name=run_files.URL_NAME),
            *super().get_urls(),
        ]

    def file_view(self, request: HttpRequest, object_id: str, file_id: str) -> HttpResponseBase:
        return run_files.download(request, self._row(request, object_id), file_id)

    @admin.display(description="run")
    def name(self, run: Run) -> str:
        # An id begins with the time, so its end is what tells runs apart.
        whole = run.key or str(run.id)
        short = whole if run.key and len(whole) <= _LONGEST_KEY else f"…{whole[-12:]}"
        return format_html('{} <span class="bide-quiet" title="{}">{}</span>', run.flow, whole, short)

    @admin.display(description="labels")
    def tags(self, run: Run) -> str:
        return labels(run)

    @admin.display(description="started")
    def started(self, run: Run) -> Any:
        return cell(run.created_at)

    @admin.display(description="took")
    def took(self, run: Run) -> str:
        return span(run.finished_at - run.created_at) if run.finished_at else ""

    @admin.display(description="compute time", ordering="compute_ms")
    def compute(self, run: Run) -> str:
        return span(timedelta(milliseconds=run.compute_ms))

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return self.may(request, role=Role.MEMBER)

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return self.may(request)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        return run_start.start_view(self, request)

    def sections(self, request: HttpRequest, row: Run) -> list[Section]:
        if row.erased_at:
            return run_erasure.what_is_left(row)
        reviews = [
            Button(f"Review: {action.title.lower()}", page_url(action))
            for action in row.actions.filter(state=ActionState.OPEN)[:20]
        ]
        buttons = reviews + self.buttons(request, row)
        summary = Summary(row.status, status.sentence(row) or "It has finished.", buttons, progress_note(row))
        return [summary, *why(request, lambda reader: causes_of(row, reader)), *history(request, row)]

    def before_operation(self, request: HttpRequest, row: Run) -> list[Section]:
        summary = Summary(row.status, status.sentence(row) or "It has finished.")
        erases = request.resolver_match and request.resolver_match.kwargs["name"] == run_erasure.ERASE.name
        return [summary, *(run_erasure.what_goes(row) if erases else [])]


@register(Receipt)
class ReceiptAdmin(StateAdmin):
    list_display = ["correlation", "idempotency_key", "status", "sender", "workspace_id", "accepted_at"]
    list_filter = ["state"]
    search_fields = ["correlation__exact"]
    search_help_text = "A correlation"
    status = badge_column("state")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Receipt]:
        return super().get_queryset(request).defer("payload")

    def sections(self, request: HttpRequest, row: Receipt) -> list[Section]:
        reads = visibility.may_read_answer(request.user, row.wait)
        facts = {
            "Correlation": row.correlation,
            "Idempotency key": row.idempotency_key,
            "From": row.sender,
            "Run": link(row.wait.run if row.wait else row.rejected_by),
            "Payload": value(row.payload) if reads else visibility.WITHHELD,
            "Digest": row.digest if reads else None,
            "Accepted": row.accepted_at,
            "Consumed": row.consumed_at,
        }
        sentence = "It resolved a wait." if row.wait else "It is kept until a run waits for its correlation."
        if row.rejection:
            sentence = f"Its payload did not fit, so the run waited on. {row.rejection}"
        causes = why(request, lambda reader: nearly_waited_for(row, reader))
        return [Summary(row.state, sentence), *causes, Facts("Receipt", facts)]
