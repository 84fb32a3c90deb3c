import json
from typing import Any

from django.contrib import admin
from django.db.models import Case, F, Func, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Coalesce, Concat, Lower, NullIf
from django.http import HttpRequest
from django.urls import reverse

from engagement import mailbox
from engagement.admin.lists import AddressList, Intro, report_count
from engagement.admin.origins import RuleFilter, WithOrigins, as_id, from_origin, origins
from engagement.channels import channels
from engagement.models import Endpoint, Message, State
from engagement.outbox.operations import (
    can_try_now,
    cancel_unsent,
    obstacle,
    open_action,
    redispatch,
    try_now,
)
from engagement.suppressions import store
from recovery.admin.base import Operation, badge_column
from recovery.admin.pages import Button, Facts, Section, Summary, code, link, page_url, value
from recovery.base.admin_sites import register
from recovery.errors import Conflict, NotFound

_STOPPED = (State.FAILED, State.UNKNOWN)
_QUEUED = "It is queued for an attempt now. This page shows the outcome when you reload it."
# The subject is the first member of `stored`. Only it is parsed, since PostgreSQL may refuse a payload.
_SUBJECT = Func(
    F("stored"),
    template=r"""(substring(%(expressions)s FROM '^[{]"subject": ("(?:[^"\\]|\\.)*")')::json #>> '{}')""",
    output_field=TextField(),
)


def _replaced(text: Any, pattern: str, by: str) -> Func:
    return Func(text, Value(pattern), Value(by), function="regexp_replace", output_field=TextField())


# A one-off URL is stored as `sealed://HOST/CIPHERTEXT`, and chance would match the last part.
_RECIPIENT = _replaced(F("recipient"), "^sealed://([^/]*).*", r"\1/***")
# The list's columns `to` and `subject`, as PostgreSQL can search them.
_SHOWN_TO = Case(
    When(channel="email", then=_replaced(Lower("recipient"), "^(?:(.).+|.)@([^@]*)$", r"\1***@\2")),
    default=Concat("channel", Value(":"), _RECIPIENT, output_field=TextField()),
)
_SHOWN_SUBJECT = Case(
    When(confidential=True, then=Value("(confidential)")),
    default=Coalesce(NullIf(_SUBJECT, Value("")), Value("(no subject)"), output_field=TextField()),
    output_field=TextField(),
)


def _send_again(request: HttpRequest, message: Message, data: dict[str, Any]) -> str:
    if why := obstacle(message):
        raise Conflict(why)
    redispatch(message.id, request.user.get_username())
    return _QUEUED


def _try_now(request: HttpRequest, message: Message, data: dict[str, Any]) -> str:
    try_now(message.id)
    return _QUEUED


def _cancel(request: HttpRequest, message: Message, data: dict[str, Any]) -> None:
    if not cancel_unsent(
        Message.objects.filter(id=message.id), f"Cancelled by {request.user.get_username()}."
    ):
        raise Conflict("It is too late: an attempt has begun, or it has ended. There will be no further one.")


def _sentence(message: Message) -> str:
    if message.receipt == mailbox.RECEIPT:
        return "It was kept in the mailbox, because no mail server was set."
    usual = {
        State.SCHEDULED: f"It waits for {'another' if message.attempts else 'its first'} attempt.",
        State.SENDING: "An attempt is under way.",
        State.SENT: "The receiver took it.",
    }
    return message.stop_reason or usual.get(State(message.state), "")


@register(Message)
class OutboxAdmin(WithOrigins, AddressList):  # type: ignore[misc]
    list_title = "Outbox"
    list_display = ["subject", "to", "origin", "status", "attempts", "why", "created_at"]
    list_filter = ["state", "channel", RuleFilter]
    search_fields = [
        "shown_recipient",
        "shown_to",
        "subject_line",
        "state",
        "channel",
        "last_error",
        "stop_reason",
    ]
    search_help_text = "An address, subject, rule, run or error"
    actions = ["try_selected_now", "redispatch_selected", "cancel_selected"]
    operations = [
        Operation(
            "try-now",
            "Try now",
            "Make an attempt to send this message now?",
            _try_now,
            offered=can_try_now,
        ),
        Operation(
            "redispatch",
            "Send again",
            "Send it again, with a fresh budget of attempts? If it did arrive, this makes a second copy.",
            _send_again,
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

    def of_text(self, request: HttpRequest, rows: QuerySet[Any], text: str, also: Q) -> QuerySet[Any]:
        if id := as_id(text):
            return rows.filter(Q(id=id) | Q(run_id=id))
        rows = rows.alias(shown_recipient=_RECIPIENT, shown_to=_SHOWN_TO, subject_line=_SHOWN_SUBJECT)
        return super().of_text(request, rows, text, also | from_origin(request, text))

    def subject(self, message: Message) -> str:
        return "(confidential)" if message.confidential else message.content.subject[:80] or "(no subject)"

    def to(self, message: Message) -> str:
        channel = channels().get(message.channel)
        mask = channel.mask(message.recipient) if channel else ""
        return mask if message.channel == "email" else f"{message.channel}:{mask}"

    status = badge_column("state", "state")

    @admin.display(description="reason or last error")
    def why(self, message: Message) -> str:
        return "" if message.state == State.SENT else message.stop_reason or message.last_error

    @admin.action(description="Try retrying and suppressed messages now")
    def try_selected_now(self, request: HttpRequest, rows: QuerySet[Message]) -> None:
        self._apply(request, rows, "try-now", "Only retrying and suppressed messages can be tried now.")

    @admin.action(description="Send failed and unknown messages again")
    def redispatch_selected(self, request: HttpRequest, rows: QuerySet[Message]) -> None:
        self._apply(request, rows, "redispatch", "Only failed and unknown messages can be sent again.")

    def _apply(self, request: HttpRequest, rows: QuerySet[Message], name: str, only: str) -> None:
        operation = next(one for one in self.operations if one.name == name)
        selected, count, reasons = list(rows.defer("stored")), 0, {}
        for message in selected:
            try:
                if not operation.offered(message):
                    raise Conflict(only)
                operation.perform(request, message, {})
            except (Conflict, NotFound) as error:
                reasons[str(error)] = True
            else:
                self.log_change(request, message, operation.label)
                count += 1
        why_not = f"The rest were left as they are. {' '.join(list(reasons)[:5])}"
        report_count(request, count, len(selected), "Queued for an attempt now", why_not)

    @admin.action(description="Cancel scheduled messages")
    def cancel_selected(self, request: HttpRequest, rows: QuerySet[Message]) -> None:
        selected = rows.count()
        count = cancel_unsent(rows, f"Cancelled by {request.user.get_username()}.")
        report_count(request, count, selected, "Cancelled", "The others had ended, or are being sent.")

    def before_operation(self, request: HttpRequest, row: Message) -> list[Section]:
        facts = {
            "Subject": self.subject(row),
            "To": row.recipient if row.channel == "email" else self.to(row),
            **origins(request, [row.id])[row.id],
            "Created": row.created_at,
            "Last error": row.last_error,
        }
        return [_summary(row, []), Facts("Message", facts)]

    def sections(self, request: HttpRequest, row: Message) -> list[Section]:
        buttons = self.buttons(request, row)
        if action := open_action(row):
            buttons.append(Button("Review", page_url(action)))
        endpoints = Endpoint.objects.filter(workspace_id=row.workspace_id, name=row.recipient)
        facts = {
            "Channel": row.channel,
            "To": row.recipient if row.channel == "email" else self.to(row),
            "Endpoint": link(endpoints.first()) if row.channel == "webhook" else None,
            **origins(request, [row.id])[row.id],
            "Attempts": row.attempts,
            "Last error": row.last_error,
            "Created": row.created_at,
            "Due": row.due_at if row.state == State.SCHEDULED else None,
            "Ended": row.ended_at,
            "Reviewed": row.reviewed_at,
            "Receipt": value(json.dumps(row.receipt)) if row.receipt else None,
        }
        return [_summary(row, buttons), Facts("Delivery", facts), _content(row)]


def _summary(message: Message, buttons: list[Button]) -> Summary:
    """The state, and whatever stands in the way of the next attempt."""
    detail = ""
    if message.state in (State.SCHEDULED, State.SUPPRESSED, *_STOPPED):
        detail = obstacle(message)
        if suppression := store.for_message(message):
            buttons = [*buttons, Button("Open the suppression", page_url(suppression))]
        elif message.state == State.SUPPRESSED:
            detail = "The suppression has been lifted since."
    if message.state == State.SCHEDULED and message.last_error:
        detail = f"The last attempt failed. {message.last_error} {detail}".strip()
    return Summary(message.state, _sentence(message), buttons, detail)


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
