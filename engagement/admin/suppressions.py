from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import DELETION
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html

from engagement import audit
from engagement.admin.forms import SuppressionForm
from engagement.admin.imports import ImportForm, tables
from engagement.admin.lists import AddressList, Intro, export, preview_page
from engagement.models import Reason, Suppression
from engagement.suppressions import imports, store
from recovery.admin.base import Operation, administered
from recovery.admin.pages import Button, Facts, Section, Summary, Table
from recovery.base.admin_sites import admin_url, register
from recovery.errors import Invalid

NEVER_EXPIRE = "Suppressions never expire: ageing one out would mail a dead address again."
_SHOWN = 1000


class AddSuppressionForm(SuppressionForm):
    address = forms.CharField(help_text="Only a keyed hash and a mask of it are stored.")
    field_order = ["address"]


def _lift(request: HttpRequest, row: Suppression, data: dict[str, Any]) -> str:
    store.lift(row.workspace_id, row.address_hash, request.user)
    return f"The suppression of {row} in {row.workspace_id} is lifted."


@register(Suppression)
class SuppressionAdmin(AddressList):
    list_title = "Suppressions"
    list_display = ["mask", "reason", "source", "workspace_id", "created_at", "lift"]
    list_filter = ["reason"]
    search_fields = ["mask"]
    actions = ["export_selected"]
    operations = [
        Operation(
            "lift",
            "Lift",
            "Mail this address again? Mail to a dead address, or to someone who complained, harms your "
            "reputation as a sender. What was held back is sent only if you press Try now in the outbox.",
            _lift,
            danger=True,
        )
    ]

    def of_address(self, rows: QuerySet[Any], address: str) -> QuerySet[Any]:
        return store.covering(rows, address)

    def intro(self, request: HttpRequest) -> Intro:
        pages = {"Suppress an address": "new", "Import CSV": "import", "Past lifts": "lifts"}
        buttons = [
            Button(label, admin_url(f"engagement_suppression_{name}")) for label, name in pages.items()
        ]
        return Intro(f"These addresses are not mailed. {NEVER_EXPIRE}", buttons)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        """Log nothing: `store.lift` writes the log entry in its own transaction."""

    @admin.display(description="action")
    def lift(self, row: Suppression) -> str:
        url = admin_url(self._url_name, row.pk, "lift")
        return format_html('<a class="bide-button" href="{}" aria-label="Lift {}">Lift</a>', url, row.mask)

    @admin.action(description="Export as CSV")
    def export_selected(self, request: HttpRequest, rows: QuerySet[Suppression]) -> HttpResponse | None:
        return export(request, rows, ["mask", "reason", "source", "workspace", "created_at", "address_hash"])

    def before_operation(self, request: HttpRequest, row: Suppression) -> list[Section]:
        facts = {
            "Address": row.mask,
            "Reason": row.get_reason_display(),
            "Source": row.source,
            "Workspace": row.workspace_id,
            "Since": row.created_at,
        }
        return [Facts("Suppression", facts)]

    def sections(self, request: HttpRequest, row: Suppression) -> list[Section]:
        stops = "Rules send" if row.reason == Reason.UNSUBSCRIBE else "Bide sends"
        summary = Summary("suppressed", f"{stops} no mail here. {NEVER_EXPIRE}", self.buttons(request, row))
        return [summary, *self.before_operation(request, row)]

    def get_urls(self) -> list[URLPattern]:
        views = {"new": self.new_view, "import": self.import_view, "lifts": self.lifts_view}
        own = [
            path(f"{name}/", self.admin_site.admin_view(view), name=f"engagement_suppression_{name}")
            for name, view in views.items()
        ]
        return [*own, *super().get_urls()]

    def new_view(self, request: HttpRequest) -> HttpResponse:
        form = AddSuppressionForm(request)
        if form.is_valid():
            given = form.cleaned_data
            try:
                row, added = store.suppress(
                    given["workspace"], given["address"], Reason(given["reason"]), request.user.get_username()
                )
            except Invalid as error:
                form.add_error("address", str(error))
            else:
                if added:
                    messages.success(request, f"{row} is now suppressed.")
                else:
                    kept = row.get_reason_display().lower()
                    messages.warning(request, f"{row} was already suppressed, and keeps its reason: {kept}.")
                return redirect(self._list_url)
        return self.page(request, "Suppress an address", form=form, submit="Suppress", back=self._list_url)

    def import_view(self, request: HttpRequest) -> HttpResponse:
        form, title = ImportForm(request), "Import suppressions"
        sections: list[Section] = []
        if form.is_valid():
            report, workspace = form.report(), form.cleaned_data["workspace"]
            detail = " ".join([report.reading, *report.warnings])
            pressed, as_previewed = "import" in request.POST, form.mark_previewed()
            if pressed and as_previewed and report.found and not report.undecided:
                imports.save(workspace, report, f"import by {request.user.get_username()}")
                done = Summary("completed", str(report), [Button("Suppressions", self._list_url)], detail)
                response = self.page(request, f"{title} into {workspace}", sections=[done, *tables(report)])
                vars(response)["bide_done"] = self._list_url
                return response
            sentence = (
                f"Nothing is imported yet. Addresses to suppress in {workspace}: {len(report.found):,}. "
                f"Rows not used: {report.rows_unused:,}."
            )
            if report.undecided:
                sentence += f" {report.undecided} Choose for each below."
            elif pressed and not as_previewed:
                sentence += " The settings have changed: check this new preview, and press Import again."
            sections = [Summary("preview", sentence, detail=detail), *tables(report)]
        question = (
            "Take any sheet with a column of addresses, or an export from SendGrid, Mailgun, Postmark, "
            "Amazon SES or Mailchimp. You see how it is read before anything is imported."
        )
        return preview_page(
            self,
            request,
            title,
            sections=sections,
            question="" if form.sheet else question,
            form=form,
            submits={"preview": "Preview"} | ({"import": "Import"} if form.sheet else {}),
            shown={},
            back=self._list_url,
        )

    def lifts_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        theirs = Q(*(Q(object_id__startswith=f"{name}:") for name in administered(request)), _connector=Q.OR)
        lifts = audit.entries(Suppression).filter(theirs, action_flag=DELETION)[:_SHOWN]
        rows = [[entry.action_time, entry.object_repr, entry.user, entry.change_message] for entry in lifts]
        table = Table("Newest first", ["When", "Address", "By", "What"], rows, "Nothing has been lifted.")
        return self.page(request, "Past lifts", sections=[table])
