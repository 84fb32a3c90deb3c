import json
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html

from engagement.addresses import hash_address
from engagement.admin.forms import PreviewForm, RuleForm, as_form_error
from engagement.admin.lists import Intro, ListWithIntro, preview_page, report_count
from engagement.models import UNSENT, Event, Message, Rule, Send
from engagement.outbox.enqueue import MessageSource
from engagement.outbox.operations import obstacle
from engagement.outbox.recipients import Recipient
from engagement.rules.evaluation import RenderedMessage, entries, recipients_of
from engagement.rules.events import encode_data
from engagement.rules.faults import faults
from recovery.admin.dependents import Dependent
from recovery.admin.pages import Facts, Section, Table, code, list_url, page_url
from recovery.base.admin_sites import admin_url, register
from recovery.base.transactions import transition
from recovery.errors import Invalid
from recovery.values import parse_json

_RUN_SAMPLE = {"run": "RUN-ID", "flow": "refund", "key": "refund-A-17", "reason": "It raised.", "url": "URL"}
_MOST_RECIPIENTS_SHOWN = 200
_PREVIEWED = ("workspace_id", "event", "channel", "recipients", "subject", "body")


@register(Rule)
class RuleAdmin(ListWithIntro):
    form = RuleForm
    list_title = "Rules"
    list_display = ["name", "event", "channel", "enabled", "problems", "workspace_id", "preview"]
    actions = ["switch_off"]
    list_filter = ["enabled", "channel"]
    search_fields = ["name", "event"]
    ordering = ["name"]
    name_fields = ("name",)
    readonly_fields = ["preview", "problems"]
    fieldsets = [
        (None, {"fields": ["name", "workspace", "enabled", "event", "channel", "recipients"]}),
        ("Message", {"fields": ["subject", "body", "preview"]}),
        ("Pace", {"fields": ["delay_seconds", "cooldown_seconds", "hourly_ceiling", "repeat_unknown"]}),
    ]

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("A rule turns an event into messages. The send log shows what it sent or held back.")

    def dependents(self, request: HttpRequest, row: Rule) -> list[Dependent]:
        count = Send.objects.filter(rule_id=row.id, status__in=UNSENT).count()
        sentence = (
            f"Messages of the rule {row} that are not yet sent: {count:,}. They still go out unless you "
            "cancel them, and the send log keeps this name for them."
        )
        return [Dependent(sentence, list_url(Message, rule=row.id, state="scheduled"))] if count else []

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        broken = obj and faults(Rule.objects.get(id=obj.id))  # `obj` holds what was typed, after an error
        return [(None, {"fields": ["problems"]}), *self.fieldsets] if broken else self.fieldsets

    def problems(self, rule: Rule) -> str:
        found = faults(rule)
        more = f" And {len(found) - 3:,} more." * (len(found) > 3)
        return (
            format_html('<span class="bide-badge bad">broken</span> {}{}', " ".join(found[:3]), more)
            if found
            else ""
        )

    @admin.action(description="Switch off")
    def switch_off(self, request: HttpRequest, rows: QuerySet[Rule]) -> None:
        selected, count = list(rows), 0
        for rule in selected:
            if Rule.objects.filter(id=rule.id, enabled=True).update(enabled=False):
                self.log_change(request, rule, "Switched off.")
                count += 1
        report_count(request, count, len(selected), "Switched off", "The others were off already.")

    def preview(self, rule: Rule) -> str:
        if rule._state.adding:
            return "Save the rule to preview it."
        url = admin_url("engagement_rule_preview", rule.pk)
        return format_html('<a class="bide-link" href="{}">Preview and test</a>', url)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.preview_view)
        return [path("<uuid:id>/preview/", view, name="engagement_rule_preview"), *super().get_urls()]

    def preview_view(self, request: HttpRequest, id: Any) -> HttpResponse:
        rule = self.get_object(request, str(id))
        if rule is None:
            raise Http404
        own = getattr(request.user, "email", "") if rule.channel == "email" else ""
        form = PreviewForm(request.POST or {"data": json.dumps(_sample(rule), indent=2), "to": own})
        sections: list[Section] = []
        try:
            if form.is_valid():
                draft = _render(rule, form.cleaned_data["data"])
                shown = {"Subject": draft.subject, "Body": draft.body and code(draft.body)}
                sections.append(Facts(f"Preview of the rule {rule}", shown))
                sections.append(_recipients(draft))
                if "send" in request.POST:
                    sent = _send_test(draft, form.cleaned_data["to"])
                    messages.success(
                        request, f"The test of {rule} is queued. Reload to see whether it is sent."
                    )
                    return redirect(page_url(sent))
        except Invalid as error:
            field = error.field if error.field in form.fields else None
            form.add_error(field, as_form_error(error) if field else str(error))
        return preview_page(
            self,
            request,
            f"Preview of the rule {rule}",
            original=rule,
            shown={name: getattr(rule, name) for name in _PREVIEWED},
            sections=sections,
            form=form,
            submits={"preview": "Preview", "send": "Send a test"},
            back=page_url(rule),
            back_label="Edit the rule",
        )


def _recipients(draft: RenderedMessage) -> Table:
    """Who would get the message for this event, and why anybody whom the rule names would not."""
    rule, rows, seen = draft.rule, [], set()
    for entry in entries(rule.recipients):
        try:
            found = draft.recipients(entry)
        except Invalid as error:
            rows.append([entry, "Nobody", as_form_error(error).message])
            continue
        if not found:
            rows.append([entry, "Nobody", "Nobody there is active and has an e-mail address."])
        for one in (one for one in found if one.identity not in seen):
            seen.add(one.identity)
            if len(rows) < _MOST_RECIPIENTS_SHOWN:
                rows.append([entry, one.address, _obstacle(rule, one)])
    note = f"Recipients in all: {len(seen):,}. A cooldown or the ceiling may still hold a message back."
    if not rule.enabled:
        note = f"The rule is switched off, so it sends to nobody. {note}"
    return Table("Recipients", ["The rule says", "It goes to", "Why it would not arrive"], rows, note=note)


def _obstacle(rule: Rule, to: Recipient) -> str:
    message = Message(workspace_id=rule.workspace_id, channel=to.channel, recipient=to.address)
    message.address_hash, message.unsubscribable = hash_address(to.address), True
    return obstacle(message)


def _sample(rule: Rule) -> dict[str, Any]:
    """Sample event data, with a placeholder for each variable in the rule's templates."""
    from engagement.rules.templates import variables

    if rule.event.startswith("run."):
        return _RUN_SAMPLE
    sample: dict[str, Any] = {}
    whole = ["".join(entry.split()) for entry in entries(rule.recipients)]
    addressed = [path for entry in entries(rule.recipients) for path in variables(entry)]
    for *parents, last in addressed + variables(rule.subject) + variables(rule.body):
        place = sample
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        is_address = rule.channel == "email" and f"{{{{{'.'.join([*parents, last])}}}}}" in whole
        place.setdefault(last, "ann@example.com" if is_address else last.upper())
    sample.pop("event", None)
    data = sample.pop("data", None)
    return sample | data if isinstance(data, dict) else sample


def _render(rule: Rule, typed: str) -> RenderedMessage:
    try:
        data = parse_json(typed)
    except (ValueError, RecursionError) as error:
        raise Invalid("data", f"it is not JSON: {error}") from None
    return RenderedMessage.of(rule, Event(name=rule.event, data=encode_data(data)))


@transition
def _send_test(draft: RenderedMessage, to: str) -> Any:
    found = recipients_of(draft.rule, to)
    if len(found) != 1:
        raise Invalid("to", "a test goes to one recipient")
    if why := _obstacle(draft.rule, found[0]):
        raise Invalid("to", f"no test was sent. {why.rstrip('.')}")
    return draft.queue(
        found[0], MessageSource(rule_name=f"{draft.rule.name[:240]} (test)", event=draft.rule.event)
    )
