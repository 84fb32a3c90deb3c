"""The Start screen: choose a flow, then fill in its own form, or give its arguments as JSON."""

from collections.abc import Callable
from typing import Any, Protocol
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from recovery.admin.base import StateAdmin, administered
from recovery.admin.json_field import JsonField, refuse_rounding
from recovery.admin.pages import page_url
from recovery.auth import visibility
from recovery.auth.access import Caller, roles
from recovery.errors import BideError, Invalid
from recovery.models import DEFAULT_WORKSPACE, Role
from recovery.runs.definitions import FLOWS, Flow, checked_priority, find_flow, startable
from recovery.runs.labels import parse_labels
from recovery.runs.start import checked_labels, start_as
from recovery.runs.used_keys import used_key_notice


class InputForm(Protocol):
    """A flow's parameters as fields. Its template draws them, and receives it as `fields`."""

    template: str

    def read(self, request: HttpRequest, workspace: str) -> dict[str, Any] | None:
        """The posted input. None if the form is to be drawn again, with its mistakes or another entry."""

    def refuse(self, refusal: Invalid) -> None:
        """Show why the input that `read` gave could not be saved."""


# The form engine is in a higher layer, which puts it here. It raises `Invalid` if it cannot draw a flow.
INPUT_FORMS: list[Callable[[Flow[..., Any]], InputForm]] = []


class StartForm(forms.Form):
    flow = forms.CharField(widget=forms.HiddenInput)
    input = JsonField(
        required=False,
        widget=forms.Textarea({"rows": 6}),
        help_text='Its arguments by name, such as {"order": "A-17"}.',
    )
    workspace = forms.ChoiceField()
    key = forms.CharField(required=False, help_text="Optional. The same key gives the same run.")
    labels = forms.CharField(required=False, help_text="Optional, such as customer=acme, region=eu.")
    priority = forms.IntegerField(required=False)

    def __init__(self, data: Any, flow: Flow[..., Any], workspaces: list[str], *, as_json: bool) -> None:
        initial = {"flow": flow.name, "input": "{}", "workspace": DEFAULT_WORKSPACE}
        super().__init__(data, initial=initial, label_suffix="")
        self.fields["workspace"] = forms.ChoiceField(choices=[(name, name) for name in workspaces])
        usual = f"From -1000 to 1000, and higher goes first. The flow's own is {flow.priority}."
        self.fields["priority"].help_text = usual
        if not as_json:
            del self.fields["input"]
        self._flow = flow

    def clean_input(self) -> Any:
        given, flow = self.cleaned_data["input"], self._flow
        refuse_rounding(given, lambda: flow.input.restore(flow.input.prepare(given, "input"), "input"))
        return given

    def clean_labels(self) -> dict[str, str] | None:
        typed = self.cleaned_data["labels"]
        try:
            return checked_labels(parse_labels([typed] if typed else []))
        except Invalid as error:
            raise forms.ValidationError(str(error)) from None

    def clean_priority(self) -> int | None:
        typed = self.cleaned_data["priority"]
        try:
            return None if typed is None else checked_priority(typed)
        except Invalid as error:
            raise forms.ValidationError(str(error)) from None


def start_view(screen: StateAdmin, request: HttpRequest) -> HttpResponse:
    names, posted = startable(), request.POST if request.method == "POST" else None
    name = request.POST.get("flow") or request.GET.get("flow") or (names[0] if len(names) == 1 else "")
    context: dict[str, Any] = {"flows": [(one, _signature(one)) for one in names], "chosen": name}
    try:
        flow = find_flow(name) if name or posted else None
    except Invalid as error:
        flow, context["problem"] = None, str(error)
    if flow:
        fields, context["undrawable"] = _input_form(flow)
        # A script posts `input`, or nothing for a flow that needs none.
        as_json = fields is None or ("as_fields" not in posted if posted else "json" in request.GET)
        context["other_way"] = fields and "?" + urlencode({"flow": name} | ({} if as_json else {"json": 1}))
        fields = None if as_json else fields
        form = StartForm(posted, flow, administered(request, Role.MEMBER), as_json=as_json)
        if posted and (started := _start(request, form, fields)):
            return started
        context |= {"form": form, "fields": fields}
    page = screen.page(request, f"Start a run of {flow.name}" if flow else "Start a run", shown={}, **context)
    page.template_name = "bide/admin/start.html"
    return page


def _signature(flow: str) -> str:
    return f"{flow}({', '.join(FLOWS[flow].signature.parameters)})"


def _input_form(flow: Flow[..., Any]) -> tuple[InputForm | None, str]:
    """The flow's form, or why it has none."""
    try:
        return next((make(flow) for make in INPUT_FORMS), None), ""
    except Invalid as error:
        return None, str(error).removeprefix("form: ")


def _start(request: HttpRequest, form: StartForm, fields: InputForm | None) -> HttpResponse | None:
    is_valid, given = form.is_valid(), form.cleaned_data
    workspace = given.get("workspace") or administered(request, Role.MEMBER)[0]
    input = fields.read(request, workspace) if fields else given.get("input")
    if not is_valid or (fields and input is None):
        return None
    who = Caller(request.user, workspace, roles(request.user)[workspace])
    options = {"labels": given["labels"], "priority": given["priority"]}
    try:
        run, is_new = start_as(who, given["flow"], input, key=given["key"] or None, **options)
    except BideError as error:
        if fields and isinstance(error, Invalid) and error.field.partition(".")[0] == "input":
            fields.refuse(error)
        else:
            form.add_error(None, str(error))
        return None
    if is_new:
        messages.success(request, f"Started {run}.")
    else:
        may_read = visibility.may_read_values(request.user, run)
        messages.warning(request, used_key_notice(run, input, **options, may_read=may_read))
    return redirect(page_url(run))
