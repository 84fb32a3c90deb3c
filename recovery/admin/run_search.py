"""The search form above the list of runs."""

from functools import partial
from typing import Any

from django import forms
from django.contrib.admin.views.main import ORDER_VAR
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.views import ChangeList

from recovery.admin import counts
from recovery.admin.alarms import AlarmFilter
from recovery.admin.base import administered, hidden
from recovery.errors import Invalid
from recovery.models import Role, Run, Status
from recovery.runs.definitions import startable
from recovery.runs.search import RunSearch


def _text(label: str, example: str, **attributes: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, **attributes})
    return forms.CharField(label=label, required=False, widget=widget)


def _choice(label: str, values: list[str]) -> forms.CharField:
    widget = forms.Select(choices=[("", "any"), *zip(values, values, strict=True)])
    return forms.CharField(label=label, required=False, widget=widget)


class RunSearchForm(forms.Form):
    q = _text("Key or id", "refund-A-17")
    flow = _text("Flow", "any", list="bide-flows")  # typed, since old runs outlive their flow's code
    status = _choice("Status", Status.values)
    label = _text("Labels", "customer=acme")
    since = _text("Started since", "2h ago")
    before = _text("Started before", "2026-03-01 14:30")
    workspace = _choice("Workspace", [])

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET, label_suffix="")
        self._workspaces = administered(request, Role.VIEWER)
        self.fields["workspace"] = _choice("Workspace", self._workspaces)
        self.flows = startable()

    def read(self) -> tuple[RunSearch, list[str]]:
        """The search and its workspaces.

        An invalid criterion gives no workspaces, so nothing is found and a bulk action never reaches too far.
        """
        if self.is_valid():
            given = dict(self.cleaned_data)
            text, label, workspace = given.pop("q"), given.pop("label"), given.pop("workspace")
            try:
                search = RunSearch.typed([label] if label else [], text=text, **given)
                return search, [name for name in self._workspaces if workspace in ("", name)]
            except Invalid as error:
                self.add_error(None, str(error))
        return RunSearch(), []


class RunList(ChangeList):
    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: values for name, values in given.items() if name not in RunSearchForm.base_fields}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Run]:
        self.search = RunSearchForm(request)
        search, workspaces = self.search.read()
        self._newest = partial(search.newest_query, workspaces, visible=hidden(request).visible(Run))
        runs = search.narrow(super().get_queryset(request, exclude_parameters))
        runs = runs.filter(workspace__in=workspaces)
        # Compute time has no index, since one would slow every activation.
        last = counts.MOST_COUNTED
        edge = list(self._newest(last + 1)[last - 1 :]) if ORDER_VAR in self.params and not self.alarm else []
        self.sorts_only_the_newest = len(edge) > 1
        return runs.filter(pk__gte=edge[0]) if self.sorts_only_the_newest else runs

    @property
    def _is_plain(self) -> bool:
        """An alarm, and Django's own lookups typed into the address, are not known to the search."""
        return not self.get_filters_params()

    @property
    def alarm(self) -> str:
        return next((spec.chosen for spec in self.filter_specs if isinstance(spec, AlarmFilter)), "")

    def get_results(self, request: HttpRequest) -> None:
        if ORDER_VAR in self.params or not self._is_plain:
            super().get_results(request)
            return
        end = max(self.page_num, 1) * self.list_per_page
        ids = list(self._newest(min(end, counts.MOST_COUNTED + self.list_per_page) + 1))
        if len(ids) <= min(end, counts.MOST_COUNTED):  # that is all, so the count need not search again
            self.queryset: QuerySet[Run] = self.queryset.filter(pk__in=ids)
        super().get_results(request)
        if self.multi_page and not self.show_all:
            self.result_list = self.queryset.filter(pk__in=ids[end - self.list_per_page : end])
