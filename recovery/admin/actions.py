"""The screens of recovery actions."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from recovery.admin.base import Operation, StateAdmin, badge_column
from recovery.admin.pages import Facts, Section, Summary, Table, link, outline
from recovery.claims import recovery_actions
from recovery.errors import Invalid
from recovery.models import ActionState, Evidence, RecoveryAction
from recovery.values import parse_json


class ResolveForm(forms.Form):
    version = forms.IntegerField(widget=forms.HiddenInput, min_value=0, max_value=2**31 - 1)
    resolution = forms.ChoiceField()
    result = forms.CharField(required=False, help_text="What it would have returned: text, or JSON.")
    note = forms.CharField(required=False, widget=forms.Textarea({"rows": 2}), help_text="How you know.")

    def __init__(self, data: Any, kind: recovery_actions.ActionKind, names: list[str], version: int) -> None:
        super().__init__(data, initial={"version": version})
        choices = [(name, kind.resolutions[name]) for name in names]
        self.fields["resolution"] = forms.ChoiceField(choices=choices, widget=forms.RadioSelect)
        if not set(kind.takes_result) & set(names):
            del self.fields["result"]


def _resolve_form(data: Any, action: RecoveryAction) -> ResolveForm:
    return ResolveForm(data, recovery_actions.ACTION_KINDS[action.kind], action.resolutions, action.version)


def evidence_table(items: Iterable[Evidence], empty: str) -> Table:
    rows = [[item.at, item.kind.replace("_", " "), outline(item.data)] for item in items]
    return Table("Evidence", ["When", "What", "Details"], rows, empty)


def _resolve(request: HttpRequest, action: RecoveryAction, data: dict[str, Any]) -> None:
    def resolve_with(result: Any) -> None:
        by = request.user.get_username()
        recovery_actions.resolve(
            action.id, data["resolution"], version=data["version"], by=by, result=result, note=data["note"]
        )

    typed = data.get("result") or "null"
    try:
        parsed = parse_json(typed)
    except (ValueError, RecursionError):
        parsed = typed
    try:
        resolve_with(parsed)
    except Invalid:
        if typed == "null":
            raise
        resolve_with(typed)  # a reference such as 12345, for an effect that returns text


@admin.register(RecoveryAction)
class RecoveryActionAdmin(StateAdmin):
    list_display = ["__str__", "reason", "status", "workspace_id", "created_at"]
    list_filter = ["state", "kind"]
    ordering = ["state", "-pk"]
    status = badge_column("state")
    operations = [
        Operation(
            "resolve",
            "Resolve",
            "Bide acts on your choice at once. If an outside system is involved, check with it first.",
            _resolve,
            offered=lambda action: action.state == ActionState.OPEN,
            form=_resolve_form,
        )
    ]

    def sections(self, request: HttpRequest, row: RecoveryAction) -> list[Section]:
        facts = {
            "Run": link(row.run),
            "Opened": row.created_at,
            "Version": row.version,
            "Resolution": row.resolution,
            "Resolved by": row.resolved_by,
            "Resolved": row.resolved_at,
            "Note": row.note,
        }
        return [
            Summary(row.state, row.reason, self.buttons(request, row)),
            Facts("Action", facts),
            self._evidence(request, row),
        ]

    def before_operation(self, request: HttpRequest, row: RecoveryAction) -> list[Section]:
        return [Summary(row.state, row.reason), self._evidence(request, row)]

    def _evidence(self, request: HttpRequest, action: RecoveryAction) -> Table:
        items = recovery_actions.evidence_for(action, admin=self.may(request, action))
        return evidence_table(items, "None that your role may read.")
