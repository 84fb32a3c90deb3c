"""The screens of schedules, and of a flow's pause and concurrency limit."""

import json
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from recovery.admin.base import WorkspaceAdmin
from recovery.admin.pages import badge, link
from recovery.base.durations import span
from recovery.control.concurrency import control_flow
from recovery.control.schedules.declarations import SCHEDULED_AT, checked_fields
from recovery.control.schedules.lifecycle import delete_schedule, save_schedule
from recovery.control.schedules.timetable import Timetable
from recovery.errors import Invalid
from recovery.models import FlowControl, Run, Schedule, Slot
from recovery.runs.definitions import startable
from recovery.values import parse_json, shown_text

_DEFINITION = ["flow", "input", "cron", "every", "time_zone", "overlap", "catch_up"]
_DECLARED = ["workspace", "name", "declared_in", "flow", "arguments", "when", "overlap", "catch_up"]


def _flow_field() -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=lambda: [(name, name) for name in startable()], widget=UnfoldAdminSelectWidget
    )


class _PausableAdmin(WorkspaceAdmin):
    about: str
    list_before_template: Any = "bide/admin/about.html"

    @admin.display(ordering="paused")
    def state(self, row: FlowControl | Schedule) -> str:
        return badge("paused" if row.paused else "on")


@admin.register(FlowControl)
class FlowControlAdmin(_PausableAdmin):
    about = "Add a flow here to pause it, or to limit its runs by hand. Limits in its code hold as well."
    list_display = ["flow", "workspace_id", "state", "concurrency", "held_back"]
    fields = ["workspace", "flow", "paused", "concurrency"]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "flow":
            return _flow_field()
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["workspace", "flow"] if obj else []

    @admin.display(description="runs held back")
    def held_back(self, control: FlowControl) -> int:
        return Slot.objects.filter(
            workspace_id=control.workspace_id, run__flow=control.flow, held=False
        ).count()

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # unpause it and empty its limit instead

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        obj.pk = control_flow(obj.workspace_id, obj.flow, paused=obj.paused, concurrency=obj.concurrency).pk


def _given_input(schedule: Schedule) -> dict[str, Any]:
    """A schedule's input, without the `scheduled_at` that is filled in for each run."""
    saved = json.loads(shown_text(schedule.input))
    return {name: value for name, value in saved.items() if name != SCHEDULED_AT}


class _ExactNumbers(json.JSONDecoder):
    def decode(self, s: str, *_: Any, **__: Any) -> Any:
        return parse_json(s)


class ScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "flow" not in self.fields:  # it is declared in code
            return
        text = UnfoldAdminTextInputWidget
        self.fields["flow"] = _flow_field()
        self.fields["input"] = forms.JSONField(
            required=False, widget=text, help_text="Its arguments, as JSON.", decoder=_ExactNumbers
        )
        self.fields["every"] = forms.CharField(
            required=False, widget=text, help_text="Or an interval: 10 min."
        )
        self.fields["cron"].help_text = "Minute, hour, day, month and weekday: 30 9 * * MON-FRI."
        given, every = _given_input(self.instance), self.instance.every
        self.initial.update(input=given, every=f"{every.total_seconds():.0f}s" if every else "")

    def clean(self) -> dict[str, Any]:
        super().clean()
        given = self.cleaned_data
        if all(name in given for name in _DEFINITION):
            try:
                timetable = Timetable.read(given["cron"], given["every"], given["time_zone"])
                given |= checked_fields(
                    given["flow"],
                    given["input"],
                    timetable,
                    given["overlap"],
                    given["catch_up"],
                    self.instance.input,
                )
            except Invalid as error:
                self.add_error(error.field.partition(".")[0], str(error))
        if self.errors:
            for name in ("input", "every", "cron"):  # so that the model is not checked with raw text
                given.pop(name, None)
        return given


@admin.register(Schedule)
class ScheduleAdmin(_PausableAdmin):
    about = "A schedule starts runs of a flow. One that is declared in code can only be paused here."
    form = ScheduleForm
    list_display = ["name", "flow", "when", "state", "next_at", "last_outcome", "last_run"]
    fields = ["workspace", "name", *_DEFINITION, "paused"]
    actions = None

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*_DECLARED, "paused"] if obj and obj.module else self.fields

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        if obj is None:
            return []
        return _DECLARED if obj.module else ["workspace", "name"]

    @admin.display(description="declared in")
    def declared_in(self, schedule: Schedule) -> str:
        return schedule.module

    @admin.display(description="input")
    def arguments(self, schedule: Schedule) -> str:
        return json.dumps(_given_input(schedule), ensure_ascii=False)

    def when(self, schedule: Schedule) -> str:
        if schedule.every:
            return f"every {span(schedule.every)}"
        return f"{schedule.cron} in {schedule.time_zone}"

    def last_run(self, schedule: Schedule) -> str | None:
        return link(Run(id=schedule.last_run_id), "Open") if schedule.last_run_id else None

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        given = {name: form.cleaned_data[name] for name in (*_DEFINITION, "paused") if name in form.fields}
        obj.pk = save_schedule(obj.workspace_id, obj.name, **given).pk

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_schedule(obj)
