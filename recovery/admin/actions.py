"""The screens of recovery actions."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from recovery.admin.base import Operation, StateAdmin, badge_column
from recovery.admin.json_field import refuse_rounding
from recovery.admin.pages import Facts, Section, Summary, Table, badge, link, outline
from recovery.base.admin_sites import register
from recovery.base.durations import format_moment
from recovery.claims import recovery_actions
from recovery.control import reports
from recovery.errors import Invalid
from recovery.models import FINISHED, ActionState, Evidence, RecoveryAction
from recovery.templatetags.bide_prose import prose
from recovery.values import Codec, dump_json, parse_json, shown_exactly

# The facts of evidence that are Bide's own times. Users' values are under other names, or deeper.
_TIMES = ("last_heartbeat", "lease_expires_at", "now")


class ChoiceForm(forms.Form):
    version = forms.IntegerField(widget=forms.HiddenInput, min_value=0, max_value=2**31 - 1)
    resolution = forms.ChoiceField()
    note = forms.CharField(required=False, widget=forms.Textarea({"rows": 2}), help_text="How you know.")

    def __init__(self, data: Any, choices: dict[str, str], version: int) -> None:
        super().__init__(data, initial={"version": version})
        self.fields["resolution"] = forms.ChoiceField(choices=choices.items(), widget=forms.RadioSelect)


class ResolveForm(ChoiceForm):
    # The choices mean something else once the run has ended, so a page from before that is stale.
    ended_as = forms.CharField(widget=forms.HiddenInput, required=False)
    result = forms.CharField(required=False, help_text="What it would have returned: text, or JSON.")
    field_order = ["resolution", "result", "note"]

    def __init__(self, data: Any, action: RecoveryAction) -> None:
        super().__init__(data, recovery_actions.choices(action), action.version)
        self._action, self._kind = action, recovery_actions.ACTION_KINDS[action.kind]
        self._ended_as = action.run.status if action.run and action.run.status in FINISHED else "unfinished"
        self.fields["ended_as"].initial = self._ended_as
        if not set(self._kind.takes_result) & set(action.resolutions):
            del self.fields["result"]

    def clean(self) -> dict[str, Any]:
        # If this is refused, the page is drawn as things stand now, and may be sent again from there.
        now = {"version": self._action.version, "ended_as": self._ended_as}
        self.data = {name: self.data.get(name) for name in self.fields} | now
        if self.cleaned_data.get("ended_as") not in (None, "", self._ended_as):
            del self.data["resolution"]
            raise forms.ValidationError(
                f"The run is {self._ended_as} now, which changes what the choices do. Choose again."
            )
        return self.cleaned_data

    def clean_result(self) -> Any:
        typed, resolution = self.cleaned_data["result"], self.cleaned_data.get("resolution")
        if not typed or resolution is None:
            return None
        if resolution not in self._kind.takes_result:
            raise forms.ValidationError("That choice would not use a result. Empty this, or choose another.")
        return _read_result(typed, self._kind.result_codec(self._action))


def _read_result(typed: str, codec: Codec) -> Any:
    """JSON or text, whichever the result's type takes. If it takes both and they differ, the person says."""

    def read_back(value: Any) -> Any:
        try:
            return codec.decode(codec.encode(value, "result"), "result")
        except Invalid as refusal:
            return refusal

    try:
        parsed = parse_json(typed)
    except (ValueError, RecursionError):
        takes_json = not (isinstance(read_back({}), Invalid) and isinstance(read_back([]), Invalid))
        if takes_json and typed.startswith(("{", "[")):
            raise forms.ValidationError("It is not JSON. If it is text, put it in double quotes.") from None
        return typed
    as_json, as_text = read_back(parsed), read_back(typed)
    if isinstance(as_json, Invalid):
        return parsed if isinstance(as_text, Invalid) else typed  # such as the reference 12345
    if isinstance(as_json, float) and repr(as_json) != typed and as_text == typed:
        raise forms.ValidationError(
            f"No annotation says whether this is text or a number, and as a number it becomes {as_json!r}. "
            f'Type "{typed}" with the quotes to keep it as it is, or {as_json!r} for the number.'
        )
    refuse_rounding(parsed, lambda: as_json)
    return parsed


def _details(item: Evidence) -> str:
    facts = shown_exactly(item.data)
    times = {name: format_moment(datetime.fromisoformat(facts[name])) for name in _TIMES if facts.get(name)}
    return outline(dump_json(facts | times))


def evidence_table(items: Iterable[Evidence], empty: str) -> Table:
    rows = [[item.at, item.kind.replace("_", " "), _details(item)] for item in items]
    return Table("Evidence", ["When", "What", "Details"], rows, empty)


def _resolve(request: HttpRequest, action: RecoveryAction, data: dict[str, Any]) -> str:
    given = {"version": data["version"], "result": data.get("result"), "note": data["note"]}
    by = request.user.get_username()
    return reports.resolved(recovery_actions.resolve(action.id, data["resolution"], by=by, **given))


@register(RecoveryAction)
class RecoveryActionAdmin(StateAdmin):
    list_display = ["__str__", "why", "status", "workspace_id", "created_at"]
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
            form=ResolveForm,
        )
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[RecoveryAction]:
        actions = super().get_queryset(request).select_related("run")
        return actions.defer("run__input", "run__result", "run__traceback")

    @admin.display(description="reason")
    def why(self, row: RecoveryAction) -> str:
        return prose(row.reason)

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
        about = [Facts("Run", {"Run": link(row.run), "Status": badge(row.run.status)})] if row.run else []
        return [Summary(row.state, row.reason), *about, self._evidence(request, row)]

    def _evidence(self, request: HttpRequest, action: RecoveryAction) -> Table:
        items = recovery_actions.evidence_for(action, admin=self.may(request, action))
        return evidence_table(items, "None that your role may read.")
