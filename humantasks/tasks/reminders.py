"""Reminders and escalations. They change the task and tell people, and never resume the run."""

from django.utils import timezone

from humantasks.access.permissions import holder, set_claim
from humantasks.models import Action, Task
from humantasks.notifications import notices
from humantasks.tasks.audit import record
from humantasks.tasks.locks import lock_task
from humantasks.tasks.reminder_schedules import ReminderSchedule
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import deadline


def arm_next(task: Task) -> None:
    if at := ReminderSchedule.model_validate(task.schedule).next_at:
        arm(REMIND, task.id, at, workspace=task.workspace_id)


@deadline("task.nudge")
def REMIND(key: str) -> None:
    task = lock_task(key)
    if task is None or not task.is_open:
        return
    now, schedule = timezone.now(), ReminderSchedule.model_validate(task.schedule)
    if schedule.take_reminder(now):
        whom = [f"user:{person.name}"] if (person := holder(task)) else task.to
        record(task, Action.REMINDED, detail=f"to {', '.join(whom)}", to=whom)
        notices.notify_assignees(task, Action.REMINDED, whom)
    targets = schedule.take_escalations(now)
    for to in targets:
        record(task, Action.ESCALATED, detail=f"to {', '.join(to)}", to=to)
    if added := list(dict.fromkeys(name for to in targets for name in to)):
        task.to = list(dict.fromkeys([*task.to, *added]))
        set_claim(task, None)  # a claim would keep out the very people who were called in
        notices.notify_assignees(task, Action.ESCALATED, added)
    task.schedule = schedule.as_json()
    task.save()
    arm_next(task)
