"""The admin's forms for a guardrail profile and its rules."""

from typing import Any

from django import forms

from humantasks.access.assignees import parse_assignees
from humantasks.agents.plans import RISKS
from humantasks.agents.rules import ArgumentLimit, Decision, GuardrailRule, Rules
from recovery.base.addresses import split_list
from recovery.errors import Invalid

DECISIONS = {Decision.ALLOW: "Allow", Decision.REQUIRE_APPROVAL: "Require approval", Decision.DENY: "Deny"}
MOST_CALLS = 1_000_000


class ListField(forms.CharField):
    """A list of strings, separated by commas, semicolons or line breaks."""

    def __init__(self, separators: str = ",;", **options: Any) -> None:
        super().__init__(required=False, **options)
        self.separators = separators

    def prepare_value(self, value: Any) -> Any:
        return (", " if self.separators else "\n").join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = super().clean(value).translate(dict.fromkeys(map(ord, self.separators), "\n")).splitlines()
        return [line.strip() for line in lines if line.strip()]


class AssigneesField(ListField):
    """A list of assignees. A comma inside a quoted name is not a separator."""

    def clean(self, value: Any) -> list[str]:
        return split_list(forms.CharField.clean(self, value))


class ProfileForm(forms.Form):
    workspace = forms.ChoiceField()
    name = forms.SlugField(max_length=64, help_text="The policy's id in each plan hash. It cannot change.")
    enabled = forms.BooleanField(required=False, initial=True)
    applies_to = ListField(help_text="Flows' names, or user:NAME for an outside agent. Empty: all the rest.")
    otherwise = forms.ChoiceField(
        label="When no rule applies",
        choices=[(one.value, label) for one, label in DECISIONS.items() if one != Decision.ALLOW],
    )
    max_calls = forms.IntegerField(
        label="Most calls in a run", required=False, min_value=0, max_value=MOST_CALLS
    )
    based_on = forms.IntegerField(widget=forms.HiddenInput, initial=0)


class GuardrailRuleForm(forms.Form):
    tools = ListField(help_text="Such as refund, send_*")
    targets = ListField(help_text="Such as orders/*")
    risks = forms.MultipleChoiceField(
        required=False, choices=[(risk, risk) for risk in RISKS], widget=forms.CheckboxSelectMultiple
    )
    limits = ListField(
        separators="",
        label="Argument limits",
        widget=forms.Textarea({"rows": 2}),
        help_text="One on each line, such as cents <= 5000",
    )
    decision = forms.ChoiceField(
        choices=[("", "—"), *((one.value, label) for one, label in DECISIONS.items())]
    )
    approvers = AssigneesField(help_text="Such as group:finance. Empty: the tool's own.")
    quorum = forms.IntegerField(label="How many must approve", required=False, min_value=1, max_value=100)
    max_calls = forms.IntegerField(
        label="Most calls of these tools in a run", required=False, min_value=0, max_value=MOST_CALLS
    )

    def clean_limits(self) -> list[str]:
        limits: list[str] = self.cleaned_data["limits"]
        try:
            for limit in limits:
                ArgumentLimit.parse(limit)
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None
        return limits

    def clean_approvers(self) -> list[str]:
        try:
            return parse_assignees(named, "approvers") if (named := self.cleaned_data["approvers"]) else []
        except Invalid as error:
            raise forms.ValidationError(str(error)) from None


GuardrailRuleForms = forms.formset_factory(
    GuardrailRuleForm, extra=1, can_order=True, can_delete=True, max_num=200, validate_max=True
)


def rules_from(profile: ProfileForm, rule_forms: Any) -> Rules:
    return Rules(
        rules=[
            GuardrailRule(**{name: form.cleaned_data[name] for name in GuardrailRule.model_fields})
            for form in rule_forms.ordered_forms
        ],
        otherwise=profile.cleaned_data["otherwise"],
        max_calls=profile.cleaned_data["max_calls"],
    )
