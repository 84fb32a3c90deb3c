"""The screen of a flow's pause and concurrency limit."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html
from unfold.widgets import UnfoldAdminSelectWidget

from recovery.admin.base import WorkspaceAdmin
from recovery.admin.pages import anchor, badge, link, list_url
from recovery.base.admin_sites import register
from recovery.control.concurrency import control_flow
from recovery.models import FlowControl, Run, Slot, Status
from recovery.runs.definitions import startable


def flow_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=lambda: [("", "Choose…"), *((name, name) for name in startable())],
        widget=UnfoldAdminSelectWidget,
    )


class PausableAdmin(WorkspaceAdmin):
    about: str
    list_before_template: Any = "bide/admin/about.html"


class FlowControlForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any]:
        super().clean()
        given = self.cleaned_data
        rows = FlowControl.objects.filter(workspace=given.get("workspace"), flow=given.get("flow", ""))
        if existing := rows.first():  # only the add page has those two fields
            limit = "no limit" if existing.concurrency is None else f"a limit of {existing.concurrency}"
            state = "paused" if existing.paused else "not paused"
            said = f"{existing} is here already, {state} and with {limit}."
            self.add_error("flow", format_html("{} Nothing was changed. {}", said, link(existing, "Open it")))
        return given


@register(FlowControl)
class FlowControlAdmin(PausableAdmin):
    about = "Add a flow here to pause it, or to limit its runs by hand. Limits in its code hold as well."
    list_display = ["flow", "workspace_id", "state", "concurrency", "held_back"]
    form = FlowControlForm

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["workspace", "flow", "paused", "concurrency", *(["held_back"] if obj else [])]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "flow":
            return flow_field()
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["workspace", "flow", "held_back"] if obj else []

    @admin.display(description="runs held back")
    def held_back(self, control: FlowControl) -> str:
        workspace, flow = control.workspace_id, control.flow
        count = Slot.objects.filter(workspace_id=workspace, run__flow=flow, held=False).count()
        queued = list_url(Run, flow=flow, status=Status.QUEUED, workspace=workspace)
        return (
            anchor(queued, f"{count:,} {'run' if count == 1 else 'runs'}")
            if count or control.paused
            else "None"
        )

    @admin.display(ordering="paused")
    def state(self, control: FlowControl) -> str:
        return badge("paused" if control.paused else "on")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # unpause it and empty its limit instead

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        # Only what was changed, since a colleague may have saved the other at this very moment.
        changes = {
            name: getattr(obj, name) for name in ("paused", "concurrency") if name in form.changed_data
        }
        obj.pk = control_flow(obj.workspace_id, obj.flow, **changes).pk
