from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse

from engagement.addresses import hash_address, parse_address
from engagement.admin.lists import Intro, StateList, export
from engagement.models import Message, Retention, Rule, Send
from recovery.admin.pages import Facts, Section, Summary, badge, link
from recovery.errors import Invalid, storable


def by_address(term: str, otherwise: str) -> Q:
    """A whole address is found by its hash. Anything else is looked for in the field `otherwise`."""
    try:
        return Q(address_hash=hash_address(parse_address(term)))
    except Invalid:
        return Q(**{f"{otherwise}__icontains": storable(term.strip())})


@admin.register(Send)
class SendAdmin(StateList):
    list_title = "Send log"
    list_display = ["created_at", "recipient", "channel", "outcome", "rule_name", "detail"]
    list_filter = ["status", "channel"]
    search_fields = ["recipient"]
    search_help_text = "An address, or a domain"
    actions = ["export_selected"]

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("What became of each message, and why any was held back. Addresses are masked.")

    def footer(self) -> str:
        return f"The send log keeps {Retention.current().engagement_sends_retain_days} days."

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return queryset.filter(by_address(search_term, "recipient")) if search_term else queryset, False

    @admin.display(description="status", ordering="status")
    def outcome(self, send: Send) -> str:
        return badge(send.status)

    @admin.action(description="Export as CSV")
    def export_selected(self, request: HttpRequest, rows: QuerySet[Send]) -> HttpResponse | None:
        columns = ["created_at", "channel", "recipient", "status", "reason", "detail", "rule_name", "event"]
        return export(request, rows, columns)

    def sections(self, request: HttpRequest, row: Send) -> list[Section]:
        facts = {
            "Message": link(Message.objects.filter(id=row.id).first()),
            "Rule": link(Rule.objects.filter(id=row.rule_id).first()) if row.rule_id else row.rule_name,
            "Event": row.event,
            "Reason": row.reason,
            "Created": row.created_at,
            "Ended": row.ended_at,
        }
        return [Summary(row.status, row.detail), Facts("Entry", facts)]
