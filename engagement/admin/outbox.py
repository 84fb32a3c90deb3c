import json
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse

from engagement import mailbox
from engagement.admin.lists import Intro, StateList
from engagement.channels import channels
from engagement.models import Message, State
from engagement.outbox.operations import cancel_unsent, open_action, redispatch
from recovery.admin.base import Operation, badge_column
from recovery.admin.pages import Button, Facts, Section, Summary, code, link, page_url, value
from recovery.errors import Conflict, NotFound
from recovery.models import Run

_STOPPED = (State.FAILED, State.UNKNOWN)


def _cancel(request: HttpRequest, message: Message, data: dict[str, Any]) -> None:
    if not cancel_unsent(
        Message.objects.filter(id=message.id), f"Cancelled by {request.user.get_username()}."
    ):
        raise Conflict("It is too late: an attempt has begun. There will be no further one.")


def _sentence(message: Message) -> str:
    if message.receipt == mailbox.RECEIPT:
        return "It was kept in the mailbox, because no mail server was set."
    usual = {
        State.SCHEDULED: f"It waits for {'another' if message.attempts else 'its first'} attempt.",
        State.SENDING: "An attempt is under way.",
        State.SENT: "The receiver took it.",
    }
    return message.stop_reason or usual.get(State(message.state), "")


@admin.register(Message)
class OutboxAdmin(StateList):
    list_title = "Outbox"
    list_display = ["subject", "to", "channel", "status", "attempts", "why", "created_at"]
    list_filter = ["state", "channel"]
    actions = ["redispatch_selected", "cancel_selected"]
    operations = [
        Operation(
            "redispatch",
            "Send again",
            "Send it again, with a fresh budget of attempts? If it did arrive, this makes a second copy.",
            lambda request, message, data: redispatch(message.id, request.user.get_username()),
            offered=lambda message: message.state in _STOPPED,
        ),
        Operation(
            "cancel",
            "Cancel",
            "Cancel this message? It will never be sent.",
            _cancel,
            offered=lambda message: message.state == State.SCHEDULED,
            danger=True,
        ),
    ]

    def intro(self, request: HttpRequest) -> Intro:
        if mailbox.in_use():
            sentence = (
                "No mail server is set, so mail reaches nobody: it is kept in the mailbox. Set EMAIL_URL."
            )
            may_read = getattr(request.user, "is_superuser", False)
            return Intro(sentence, [Button("Open the mailbox", reverse("bide-mailbox"))] if may_read else [])
        return Intro(
            "Every message that is waiting or has ended. Select failed or unknown ones to send again."
        )

    def subject(self, message: Message) -> str:
        return "(confidential)" if message.confidential else message.content.subject[:80] or "(no subject)"

    def to(self, message: Message) -> str:
        channel = channels().get(message.channel)
        return channel.mask(message.recipient) if channel else ""

    status = badge_column("state", "state")

    def why(self, message: Message) -> str:
        return "" if message.state == State.SENT else message.stop_reason or message.last_error

    @admin.action(description="Send failed and unknown messages again")
    def redispatch_selected(self, request: HttpRequest, rows: QuerySet[Message]) -> None:
        count = 0
        for message in rows.filter(state__in=_STOPPED).only("id"):
            try:
                redispatch(message.id, request.user.get_username())
            except (Conflict, NotFound):
                continue  # somebody else was quicker
            self.log_change(request, message, "Send again")
            count += 1
        messages.success(request, f"Scheduled again: {count:,}. Only failed and unknown messages can be.")

    @admin.action(description="Cancel scheduled messages")
    def cancel_selected(self, request: HttpRequest, rows: QuerySet[Message]) -> None:
        count = cancel_unsent(rows, f"Cancelled by {request.user.get_username()}.")
        messages.success(request, f"Cancelled: {count:,}.")

    def sections(self, request: HttpRequest, row: Message) -> list[Section]:
        buttons = self.buttons(request, row)
        if action := open_action(row):
            buttons.append(Button("Review", page_url(action)))
        facts = {
            "Channel": row.channel,
            "To": row.recipient if row.channel == "email" else self.to(row),
            "Run": link(Run.objects.filter(id=row.run_id).first()) if row.run_id else None,
            "Attempts": row.attempts,
            "Last error": row.last_error,
            "Created": row.created_at,
            "Due": row.due_at if row.state == State.SCHEDULED else None,
            "Ended": row.ended_at,
            "Reviewed": row.reviewed_at,
            "Receipt": value(json.dumps(row.receipt)) if row.receipt else None,
        }
        return [Summary(row.state, _sentence(row), buttons), Facts("Delivery", facts), _content(row)]


def _content(message: Message) -> Facts:
    if message.confidential:
        return Facts("Content", {"Confidential": "It is stored encrypted, and is not shown."})
    content = message.content
    facts = {
        "Subject": content.subject,
        "Body": content.body and code(content.body),
        "HTML": content.html and code(content.html),
        "Payload": None if content.payload is None else value(json.dumps(content.payload)),
    }
    return Facts("Content", facts)
