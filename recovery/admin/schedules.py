"""The screens of schedules."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from unfold.widgets import UnfoldAdminTextInputWidget

from recovery.admin.control import PausableAdmin, flow_field
from recovery.admin.dependents import Dependent
from recovery.admin.json_field import JsonField, refuse_rounding
from recovery.admin.pages import anchor, badge, link, list_url, page_url
from recovery.base.admin_sites import register
from recovery.base.durations import format_moment, span
from recovery.control.schedules.declarations import SCHEDULED_AT, checked_fields, timing_fields
from recovery.control.schedules.lifecycle import delete_schedule, save_schedule
from recovery.control.schedules.obstacles import Obstacle, ScheduleCheck
from recovery.control.schedules.timetable import Timetable
from recovery.errors import Invalid
from recovery.models import FlowControl, Pause, Run, Schedule
from recovery.runs.causes import Cause, Reader
from recovery.runs.definitions import FLOWS
from recovery.templatetags.bide_admin import cell
from recovery.templatetags.bide_prose import prose
from recovery.values import dump_json, shown_exactly
from recovery.values.scheduled_times import with_moment

_DEFINITION = ["flow", "input", "cron", "every", "time_zone", "overlap", "catch_up"]
_DECLARED = ["workspace", "name", "declared_in", "flow", "arguments", "when", "overlap", "catch_up"]
_STANDING = ["standing", "last_time", "next_time"]
_SAVED_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC")


def _given_input(schedule: Schedule) -> str:
    """A schedule's input as JSON, without the `scheduled_at` that is filled in for each run."""
    saved = shown_exactly(schedule.input)
    return dump_json({name: value for name, value in saved.items() if name != SCHEDULED_AT})


def _given_interval(schedule: Schedule) -> str:
    """In seconds and not rounded, since the form saves it again with any other change."""
    return f"{schedule.every.total_seconds():f}".rstrip("0").rstrip(".") + "s" if schedule.every else ""


class ScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "flow" not in self.fields:  # it is declared in code
            return
        text = UnfoldAdminTextInputWidget
        self.fields["flow"] = flow_field()
        self.fields["input"] = JsonField(required=False, widget=text, help_text="Its arguments, as JSON.")
        self.fields["every"] = forms.CharField(
            required=False, widget=text, help_text="Or an interval: 10 min."
        )
        self.fields["cron"].help_text = "Minute, hour, day, month and weekday: 30 9 * * MON-FRI."
        self.initial.update(input=_given_input(self.instance), every=_given_interval(self.instance))

    def clean(self) -> dict[str, Any]:
        super().clean()
        given = self.cleaned_data
        if all(name in given for name in _DEFINITION):
            try:
                given |= self._columns(given)
            except Invalid as error:
                self.add_error(error.field.partition(".")[0], str(error))
            except forms.ValidationError as error:
                self.add_error("input", error)
        if self.errors:
            for name in ("input", "every", "cron"):  # so that the model is not checked with raw text
                given.pop(name, None)
        return given

    def _columns(self, given: dict[str, Any]) -> dict[str, Any]:
        timetable = Timetable.read(given["cron"], given["every"], given["time_zone"])
        timing, saved = (timetable, given["overlap"], given["catch_up"]), self.instance
        try:
            columns = checked_fields(given["flow"], given["input"], *timing, saved.input)
        except Invalid:
            # A schedule whose flow has gone or changed is the one that most needs pausing.
            is_kept = not saved._state.adding and {"flow", "input"}.isdisjoint(self.changed_data)
            if is_kept and (given["paused"] or given["flow"] not in FLOWS):
                return timing_fields(*timing) | {"input": saved.input}
            raise
        if "input" in self.changed_data:
            input = with_moment(columns["input"], SCHEDULED_AT, datetime.now(UTC), given["time_zone"])
            refuse_rounding(given["input"], lambda: FLOWS[given["flow"]].input.decode(input, "input"))
        return columns


def _runs_url(schedule: Schedule) -> str:
    return list_url(Run, label=f"schedule={schedule.name}", workspace=schedule.workspace_id)


def _way_out(schedule: Schedule, obstacle: Obstacle) -> str:
    if obstacle.run_id:
        return anchor(page_url(Run(id=obstacle.run_id)), "Open that run")
    if obstacle.kind == "flow_paused":
        control = FlowControl.objects.filter(workspace=schedule.workspace_id, flow=schedule.flow).first()
        return link(control, "Open its flow control") or ""
    if obstacle.kind == "overdue":
        return "" if list_url(Pause) in obstacle.reason else anchor(list_url(Pause), "Open Queues")
    return anchor(_runs_url(schedule), "See its runs")


@register(Schedule)
class ScheduleAdmin(PausableAdmin):
    about = "A schedule starts runs of a flow. One that is declared in code can only be paused here."
    form = ScheduleForm
    list_display = ["name", "flow", "when", "standing", "next_time", "last_time"]
    actions = None

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        definition = _DECLARED if obj and obj.module else ["workspace", "name", *_DEFINITION]
        return [*(_STANDING if obj else []), *definition, "paused"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        if obj is None:
            return []
        return [*_STANDING, *(_DECLARED if obj.module else ["workspace", "name"])]

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        schedule = super().get_object(request, object_id, from_field)
        _examine(request, [schedule] if schedule else [])
        return schedule

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        _examine(request, changelist.result_list)
        return changelist

    @admin.display(description="state", ordering="paused")
    def standing(self, schedule: Schedule) -> Any:
        return vars(schedule)["standing"]

    @admin.display(description="next time", ordering="next_at")
    def next_time(self, schedule: Schedule) -> Any:
        return cell(schedule.next_at) or "None while it is paused."

    @admin.display(description="last time")
    def last_time(self, schedule: Schedule) -> str:
        outcome = _SAVED_MOMENT.sub(
            lambda found: format_moment(datetime.fromisoformat(found[1]).replace(tzinfo=UTC)),
            schedule.last_outcome,
        )
        run = link(Run(id=schedule.last_run_id), "Last run") if schedule.last_run_id else ""
        return format_html("{} {}", outcome or "None yet.", run)

    @admin.display(description="declared in")
    def declared_in(self, schedule: Schedule) -> str:
        return schedule.module

    @admin.display(description="input")
    def arguments(self, schedule: Schedule) -> str:
        return _given_input(schedule)

    def when(self, schedule: Schedule) -> str:
        if schedule.every:
            return f"every {span(schedule.every)}"
        return f"{schedule.cron} in {schedule.time_zone}"

    def dependents(self, request: HttpRequest, row: Schedule) -> list[Dependent]:
        found = []
        if row.last_run_id:
            sentence = f"The runs that {row} has started are kept, and any that are unfinished go on."
            found.append(Dependent(f"{sentence} To stop those, cancel them.", _runs_url(row)))
        if row.module:
            again = "A worker that loads that module creates it again, unpaused, as it starts."
            found.append(Dependent(f"It is declared in {row.module}. {again} To stop it, pause it instead."))
        return found

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        given = {name: form.cleaned_data[name] for name in (*_DEFINITION, "paused") if name in form.fields}
        saved = save_schedule(obj.workspace_id, obj.name, **given)
        obj.pk = saved.pk
        for obstacle in [] if saved.paused else _check(request).obstacles(saved):
            if obstacle.kind != "overlap":
                messages.warning(request, format_html("{}: {}", saved, prose(obstacle.reason)))

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        delete_schedule(obj)


class _DrawnCheck(ScheduleCheck):
    def explain(self, opening: str, causes: Sequence[Cause], closing: str = "") -> str:
        lines = [prose(opening)]
        for cause in causes:
            path = self.reader.path(cause.link)
            to = anchor(path, cause.link.label) if path and cause.link else ""
            lines.append(format_html("{} {} {}", prose(cause.sentence), prose(cause.way_out), to))
        return format_html_join(mark_safe("<br>"), "{}", ([line] for line in [*lines, closing] if line))


def _check(request: HttpRequest) -> ScheduleCheck:
    return _DrawnCheck(Reader(request.user))


def _examine(request: HttpRequest, schedules: Any) -> None:
    """Give each its `standing`. A column does not know the reader, and a form edits the row it is given."""
    check = _check(request)
    for schedule in schedules:
        found = check.obstacles(schedule)
        word = "paused" if schedule.paused else "on"
        if found and not schedule.paused:
            word = "waiting" if [one.kind for one in found] == ["overlap"] else "stalled"
        reasons = ((prose(one.reason), _way_out(schedule, one)) for one in found)
        notes = format_html_join("", '<p class="bide-note">{} {}</p>', reasons)
        vars(schedule)["standing"] = format_html("{}{}", badge(word), notes)
