import json
from typing import Any

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from engagement.admin.forms import PreviewForm, RuleForm, as_form_error
from engagement.admin.lists import Intro, ListWithIntro
from engagement.models import Event, Rule
from engagement.outbox.enqueue import MessageSource
from engagement.rules.evaluation import RenderedMessage, recipients_of
from engagement.rules.events import encode_data
from recovery.admin.pages import Facts, code, page_url
from recovery.base.transactions import transition
from recovery.errors import Invalid

_RUN_SAMPLE = {"run": "RUN-ID", "flow": "refund", "key": "refund-A-17", "reason": "It raised.", "url": "URL"}


@admin.register(Rule)
class RuleAdmin(ListWithIntro):
    form = RuleForm
    list_title = "Rules"
    list_display = ["name", "event", "channel", "enabled", "workspace_id", "preview"]
    list_filter = ["enabled", "channel"]
    search_fields = ["name", "event"]
    ordering = ["name"]
    readonly_fields = ["preview"]
    fieldsets = [
        (None, {"fields": ["name", "workspace", "enabled", "event", "channel", "recipients"]}),
        ("Message", {"fields": ["subject", "body", "preview"]}),
        ("Pace", {"fields": ["delay_seconds", "cooldown_seconds", "hourly_ceiling", "repeat_unknown"]}),
    ]

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("A rule turns an event into messages. The send log shows what it sent or held back.")

    def preview(self, rule: Rule) -> str:
        if rule._state.adding:
            return "Save the rule to preview it."
        url = reverse("admin:engagement_rule_preview", args=[rule.pk])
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
        sections = []
        try:
            if form.is_valid():
                draft = _render(rule, form.cleaned_data["data"])
                sections.append(Facts("Preview", {"Subject": draft.subject, "Body": code(draft.body)}))
                if "send" in request.POST:
                    sent = _send_test(draft, form.cleaned_data["to"])
                    messages.success(request, "The test is in the outbox.")
                    return redirect(page_url(sent))
        except Invalid as error:
            field = error.field if error.field in form.fields else None
            form.add_error(field, as_form_error(error) if field else str(error))
        response = self.page(request, f"Preview of {rule}", sections=sections, form=form, back=page_url(rule))
        response.template_name = "bide/engagement/preview.html"
        return response


def _sample(rule: Rule) -> dict[str, Any]:
    """Sample event data, with a placeholder for each variable in the rule's templates."""
    from engagement.rules.templates import variables

    if rule.event.startswith("run."):
        return _RUN_SAMPLE
    sample: dict[str, Any] = {}
    for *parents, last in variables(rule.subject) + variables(rule.body):
        place = sample
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place.setdefault(last, last.upper())
    sample.pop("event", None)
    data = sample.pop("data", None)
    return sample | data if isinstance(data, dict) else sample


def _render(rule: Rule, typed: str) -> RenderedMessage:
    try:
        data = json.loads(typed)
    except (ValueError, RecursionError) as error:
        raise Invalid("data", f"it is not JSON: {error}") from None
    return RenderedMessage.of(rule, Event(name=rule.event, data=encode_data(data)))


@transition
def _send_test(draft: RenderedMessage, to: str) -> Any:
    found = recipients_of(draft.rule, to)
    if len(found) != 1:
        raise Invalid("to", "a test goes to one recipient")
    return draft.queue(
        found[0], MessageSource(rule_name=f"{draft.rule.name[:240]} (test)", event=draft.rule.event)
    )
