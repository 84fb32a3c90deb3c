"""The search form above the list of runs."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.views import ChangeList

from recovery.admin.base import administered
from recovery.errors import Invalid
from recovery.models import Role, Run
from recovery.models.runs import Status
from recovery.runs.definitions import startable
from recovery.searching import RunSearch


def _text(label: str, example: str, **attributes: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, **attributes})
    return forms.CharField(label=label, required=False, widget=widget)


def _choice(label: str, values: list[str]) -> forms.CharField:
    widget = forms.Select(choices=[("", "any"), *zip(values, values, strict=True)])
    return forms.CharField(label=label, required=False, widget=widget)


class SearchForm(forms.Form):
    q = _text("Key or id", "refund-A-17")
    flow = _text("Flow", "any", list="bide-flows")  # typed, since old runs outlive their flow's code
    status = _choice("Status", Status.values)
    label = _text("Labels", "customer=acme")
    since = _text("Started since", "2h ago")
    before = _text("Started before", "2026-03-01 14:30")
    workspace = _choice("Workspace", [])

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET, label_suffix="")
        self.fields["workspace"] = _choice("Workspace", administered(request, Role.VIEWER))
        self.flows = startable()

    def narrow(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """A criterion that cannot be read finds nothing, so a bulk action never reaches too far."""
        if not self.is_valid():
            return runs.none()
        given = dict(self.cleaned_data)
        text, label = given.pop("q"), given.pop("label")
        try:
            return RunSearch(text=text, label=[label] if label else [], **given).narrow(runs)
        except Invalid as error:
            self.add_error(None, str(error))
            return runs.none()


class RunList(ChangeList):
    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: values for name, values in given.items() if name not in SearchForm.base_fields}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Run]:
        self.search = SearchForm(request)
        return self.search.narrow(super().get_queryset(request, exclude_parameters))
