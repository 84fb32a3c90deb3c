"""Schedules are deadlines: each fire starts a run and arms the next."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid5

from django.db.models import QuerySet
from django.utils import timezone

from recovery.base.durations import format_moment, span
from recovery.base.invariants import invariant
from recovery.base.transactions import lock_name, transition
from recovery.base.worker_start import at_worker_start
from recovery.control.schedules.declarations import DECLARED, SCHEDULED_AT, stored_fields
from recovery.control.schedules.timetable import Timetable
from recovery.deadlines.arm import arm, disarm, has_deadline
from recovery.deadlines.registry import deadline
from recovery.models import FINISHED, CatchUp, Overlap, Schedule, Status, Workspace
from recovery.runs import queries
from recovery.runs.definitions import FLOWS
from recovery.runs.lifecycle import end_run, lock_latest
from recovery.values.saved_text import as_new
from recovery.values.scheduled_times import with_moment

MISSED_AFTER = timedelta(minutes=1)
_NOT_FIRING = "because the timers queue was paused, behind or without a worker"


def _timetable(schedule: Schedule) -> Timetable:
    return Timetable(schedule.cron, schedule.every, schedule.time_zone)


@transition
def save_schedule(workspace: str, name: str, **fields: Any) -> Schedule:
    """Create or change a schedule. A new timetable or an unpause counts from now; else `next_at` stays."""
    lock_name(f"schedule {workspace} {name}")
    rows = Schedule.objects.select_for_update().filter(workspace_id=workspace, name=name)
    schedule = rows.first() or Schedule(workspace_id=workspace, name=name)
    before = _timetable(schedule)
    for field, value in fields.items():
        setattr(schedule, field, value)
    if schedule.paused:
        schedule.next_at = None
    elif schedule.next_at is None or _timetable(schedule) != before:
        schedule.next_at = _timetable(schedule).after(timezone.now().replace(microsecond=0))
    schedule.save()
    if schedule.next_at:
        arm(FIRE, schedule.id, schedule.next_at, workspace=workspace)
    else:
        disarm(FIRE, schedule.id)
    return schedule


@transition
def delete_schedule(schedule: Schedule) -> None:
    Schedule.objects.filter(id=schedule.id).delete()
    disarm(FIRE, schedule.id)


def save_declared() -> None:
    """Save the schedules declared in code. Delete one only if its module is loaded and no longer has it."""
    for (workspace, name), declared in DECLARED.items():
        Workspace.objects.get_or_create(name=workspace)
        save_schedule(workspace, name, module=declared.module, **stored_fields(declared.fields))
    for schedule in Schedule.objects.exclude(module=""):
        if schedule.module in sys.modules and (schedule.workspace_id, schedule.name) not in DECLARED:
            delete_schedule(schedule)


at_worker_start(save_declared)


@deadline("schedule.fire")
def FIRE(key: str) -> None:
    schedule, now = Schedule.objects.select_for_update().filter(id=key).first(), timezone.now()
    if schedule is None or schedule.next_at is None:
        return
    if schedule.next_at <= now:
        timetable = _timetable(schedule)
        at = schedule.next_at if schedule.catch_up == CatchUp.ALL else timetable.latest(schedule.next_at, now)
        outcome = _start(schedule, at, now)
        if at > schedule.next_at:
            outcome += (
                f" The earlier times from {format_moment(schedule.next_at, UTC)} were missed, {_NOT_FIRING}, "
                f"and catch_up is {schedule.catch_up}."
            )
        schedule.last_outcome = f"{format_moment(at, UTC)}: {outcome}"  # its page converts that
        schedule.next_at = timetable.after(at)
        schedule.save()
    arm(FIRE, key, schedule.next_at, workspace=schedule.workspace_id)


def _start(schedule: Schedule, at: datetime, now: datetime) -> str:
    if schedule.catch_up == CatchUp.NONE and now - at > MISSED_AFTER:
        return (
            f"missed, and not caught up. It came {span(now - at)} late, {_NOT_FIRING}. "
            "To start a run however late, set catch_up to latest."
        )
    last = (
        lock_latest(schedule.last_run_id)
        if schedule.last_run_id and schedule.overlap != Overlap.ALLOW
        else None
    )
    outcome = "started a run."
    if last and last.status not in FINISHED:
        if schedule.overlap == Overlap.SKIP:
            return f"skipped, because the last run was unfinished. It was {last.status}."
        end_run(last, Status.CANCELLED, f"Cancelled by the next run of the schedule {schedule.name}.")
        outcome = "started a run. The one before was unfinished, and was cancelled."
    started = queries.start_run(
        queries.NewRun(
            workspace_id=schedule.workspace_id,
            flow=schedule.flow,
            input=as_new(with_moment(schedule.input, SCHEDULED_AT, at, schedule.time_zone)),
            key=f"{schedule.name}@{at.isoformat()}",
            key_seed=uuid5(schedule.id, at.isoformat()),  # a restore starts it again under another id
            labels={"schedule": schedule.name},
            priority=FLOWS[schedule.flow].priority if schedule.flow in FLOWS else 0,
        )
    )
    schedule.last_run_id = started.id if started else None
    return outcome if started and started.created else "started nothing, because a run had this time's key."


@invariant("A schedule that is not paused has no deadline", "Open it in the admin and save it.")
def _without_deadlines() -> QuerySet[Schedule]:
    return Schedule.objects.filter(~has_deadline(FIRE), paused=False)
