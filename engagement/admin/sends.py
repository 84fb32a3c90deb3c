from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from engagement.admin.lists import AddressList, Intro, export
from engagement.models import Message, Retention, Rule, Send
from recovery.admin.base import badge_column
from recovery.admin.pages import Facts, Section, Summary, link


@admin.register(Send)
class SendAdmin(AddressList):
    list_title = "Send log"
    list_display = ["created_at", "recipient", "channel", "outcome", "rule_name", "detail"]
    list_filter = ["status", "channel"]
    search_fields = ["recipient"]
    actions = ["export_selected"]

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("What became of each message, and why any was held back. Addresses are masked.")

    def footer(self) -> str:
        return f"The send log keeps {Retention.current().engagement_sends_retain_days} days."

    outcome = badge_column("status", "status")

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
