from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Concat
from django.http import HttpRequest, HttpResponse

from engagement.admin.lists import AddressList, Intro, export
from engagement.admin.origins import RuleFilter, WithOrigins, as_id, from_origin, origins
from engagement.models import Message, Retention, Send, State
from recovery.admin.base import badge_column
from recovery.admin.pages import Facts, Section, Summary, link
from recovery.base.admin_sites import register


@register(Send)
class SendAdmin(WithOrigins, AddressList):  # type: ignore[misc]
    list_title = "Send log"
    list_display = ["created_at", "recipient", "channel", "outcome", "origin", "why"]
    list_filter = ["status", "channel", RuleFilter]
    search_fields = ["recipient", "shown_to", "status", "event", "detail", "last_error"]
    search_help_text = "An address, rule, run, event or error"
    actions = ["export_selected"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        error = Message.objects.filter(id=OuterRef("id")).values("last_error")
        rows: QuerySet[Any] = super().get_queryset(request).annotate(last_error=Subquery(error))
        return rows

    def of_text(self, request: HttpRequest, rows: QuerySet[Any], text: str, also: Q) -> QuerySet[Any]:
        if id := as_id(text):
            return rows.filter(Q(id=id) | Q(id__in=Message.objects.filter(run_id=id).values("id")))
        rows = rows.alias(shown_to=Concat("channel", Value(":"), "recipient", output_field=TextField()))
        return super().of_text(request, rows, text, also | from_origin(request, text))

    @admin.display(description="reason or last error")
    def why(self, row: Any) -> str:
        return row.detail or (row.status != State.SENT and row.last_error) or ""

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("What became of each message, and why any was held back. Addresses are masked.")

    def footer(self) -> str:
        return f"The send log keeps {Retention.current().engagement_sends_retain_days} days."

    outcome = badge_column("status", "status")

    @admin.action(description="Export as CSV")
    def export_selected(self, request: HttpRequest, rows: QuerySet[Send]) -> HttpResponse | None:
        columns = ["created_at", "channel", "recipient", "status", "reason", "detail", "rule_name", "event"]
        return export(request, rows, [*columns, "last_error"])

    def sections(self, request: HttpRequest, row: Any) -> list[Section]:
        facts = {
            "Message": link(Message.objects.filter(id=row.id).first()),
            **origins(request, [row.id])[row.id],
            "Event": row.event,
            "Reason": row.reason,
            "Last error": row.last_error,
            "Created": row.created_at,
            "Ended": row.ended_at,
        }
        return [Summary(row.status, self.why(row)), Facts("Entry", facts)]
