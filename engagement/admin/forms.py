"""Admin forms for rules and webhook endpoints."""

from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from unfold import widgets

from engagement.channels import channels
from engagement.endpoints import CALLBACKS, checked_url
from engagement.models import DAY_SECONDS, Reason, Rule
from engagement.rules.evaluation import entries, recipients_of
from engagement.rules.events import checked_name
from recovery.admin.base import administered
from recovery.base.durations import parse_duration
from recovery.errors import Invalid
from recovery.models import DEFAULT_WORKSPACE


def as_form_error(error: Invalid) -> forms.ValidationError:
    text = str(error).partition(": ")[2]
    return forms.ValidationError(f"{text[:1].upper()}{text[1:]}.")


class SecondsField(forms.CharField):
    """A duration such as "15m", up to a day, cleaned to seconds."""

    widget = widgets.UnfoldAdminTextInputWidget

    def clean(self, value: Any) -> int:
        try:
            length = parse_duration(super().clean(value) or 0)
        except Invalid as error:
            if "years" not in str(error):  # what is said of years and months would suggest that days will do
                raise as_form_error(error) from None
            length = timedelta.max
        if length.total_seconds() > DAY_SECONDS:
            raise forms.ValidationError("It can be at most a day, which is 86,400 seconds.")
        if length.microseconds:
            raise forms.ValidationError("Give a whole number of seconds, or add a unit, as in 1.5m or 1.5h.")
        return int(length.total_seconds())


class RuleForm(forms.ModelForm):  # type: ignore[type-arg]
    channel = forms.ChoiceField(
        choices=lambda: sorted((name, channel.label) for name, channel in channels().items()),
        initial="email",
        widget=widgets.UnfoldAdminSelectWidget,
    )
    delay_seconds = SecondsField(
        label="Delay", required=False, help_text="Seconds, or 15m or 2h. Up to a day."
    )
    cooldown_seconds = SecondsField(
        label="Cooldown",
        required=False,
        help_text="How long a recipient is spared another message on the same subject. Up to a day.",
    )

    class Meta:
        widgets = {"recipients": widgets.UnfoldAdminTextareaWidget({"rows": 3})}
        help_texts = {
            "event": "One that you emit, such as order.shipped, or run.failed, run.blocked or run.cancelled.",
            "recipients": "One a line. For e-mail: an address, user:NAME or group:NAME. For Slack: #channel. "
            "For a webhook: the endpoint's name. {{ email }} takes one from the event.",
            "subject": "A Liquid template. The event's data gives its variables, as in {{ order }}.",
            "hourly_ceiling": "The most messages that this rule may queue in any hour. Empty is no limit.",
            "repeat_unknown": "Repeat a send that may have arrived, at the risk of a second copy.",
        }

    def clean_event(self) -> str:
        try:
            return checked_name(self.cleaned_data["event"])
        except Invalid as error:
            raise as_form_error(error) from None

    def clean(self) -> dict[str, Any]:
        from engagement.rules.templates import parse

        given = self.cleaned_data
        templates = [(name, given[name]) for name in ("subject", "body") if name in given]
        named = entries(given.get("recipients", ""))
        if "recipients" in given and not named:
            self.add_error("recipients", "Name at least one.")
        for name, source in [*templates, *(("recipients", entry) for entry in named)]:
            try:
                parse(source, name)
            except Invalid as error:
                self.add_error(name, as_form_error(error))
        if "workspace" in given and "channel" in given:
            self._check_recipients(Rule(workspace=given["workspace"], channel=given["channel"]), named)
        return given

    def _check_recipients(self, rule: Rule, named: list[str]) -> None:
        # A rule can be switched off though something that it names has gone since it was saved.
        saved = [] if self.instance._state.adding else entries(self.instance.recipients)
        for entry in named:
            if "{" in entry or (entry in saved and not self.cleaned_data.get("enabled")):
                continue
            try:
                recipients_of(rule, entry)
            except Invalid as error:
                way_out = " Or untick Enabled, to keep the rule as it is." * (entry in saved)
                self.add_error("recipients", f"{entry}: {as_form_error(error).message}{way_out}")


class PreviewForm(forms.Form):
    data = forms.CharField(label="The event's data, as JSON", widget=forms.Textarea({"rows": 7}))  # type: ignore[assignment]
    to = forms.CharField(
        label="Send the test to",
        required=False,
        help_text="It goes at once, and no cooldown or ceiling holds it back or counts it.",
    )


class EndpointForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean_name(self) -> str:
        if self.cleaned_data["name"] == CALLBACKS:
            raise forms.ValidationError("This name is kept for the secret that signs callbacks.")
        return str(self.cleaned_data["name"])

    def clean_url(self) -> str:
        try:
            return checked_url(self.cleaned_data["url"], "url")
        except Invalid as error:
            raise as_form_error(error) from None


class SuppressionForm(forms.Form):
    workspace = forms.ChoiceField(initial=DEFAULT_WORKSPACE)
    reason = forms.ChoiceField(choices=Reason.choices, initial=Reason.MANUAL)

    def __init__(self, request: HttpRequest) -> None:
        if not (workspaces := administered(request)):
            raise PermissionDenied
        posted = request.method == "POST"
        super().__init__(request.POST if posted else None, request.FILES if posted else None, label_suffix="")
        self.fields["workspace"].choices = [(name, name) for name in workspaces]  # type: ignore[attr-defined]


class RotateForm(forms.Form):
    leaked = forms.BooleanField(label="It has leaked: stop signing with it at once", required=False)
