"""The Start screen."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from recovery.admin.base import StateAdmin, administered
from recovery.admin.pages import page_url
from recovery.auth.access import Caller, roles
from recovery.errors import BideError
from recovery.models import DEFAULT_WORKSPACE, Role
from recovery.runs.definitions import FLOWS, startable
from recovery.runs.start import start_as
from recovery.values import parse_json


class StartForm(forms.Form):
    flow = forms.ChoiceField(choices=lambda: [(name, name + _parameters(name)) for name in startable()])
    input = forms.CharField(
        required=False, widget=forms.Textarea, help_text='Its arguments by name, such as {"order": "A-17"}.'
    )
    key = forms.CharField(required=False, help_text="Optional. The same key gives the same run.")
    workspace = forms.ChoiceField()

    def __init__(self, data: Any, workspaces: list[str]) -> None:
        super().__init__(data, initial={"input": "{}", "workspace": DEFAULT_WORKSPACE})
        self.fields["workspace"] = forms.ChoiceField(choices=[(name, name) for name in workspaces])

    def clean_input(self) -> Any:
        """Not Django's JSONField, which answers 500 to deep nesting, a huge number or a lone surrogate."""
        try:
            return parse_json(self.cleaned_data["input"] or "{}")
        except RecursionError:
            raise forms.ValidationError("It is nested too deeply.") from None
        except ValueError as error:
            raise forms.ValidationError(f"It is not JSON ({error}).") from None


def _parameters(flow: str) -> str:
    return f"({', '.join(FLOWS[flow].signature.parameters)})"


def start_view(screen: StateAdmin, request: HttpRequest) -> HttpResponse:
    form = StartForm(request.POST or None, administered(request, Role.MEMBER))
    if form.is_valid():
        given = form.cleaned_data
        try:
            who = Caller(request.user, given["workspace"], roles(request.user)[given["workspace"]])
            run, _ = start_as(who, given["flow"], given["input"], key=given["key"] or None)
            return redirect(page_url(run))
        except BideError as error:
            form.add_error(None, str(error))
    return screen.page(request, "Start a run", form=form, submit="Start")
