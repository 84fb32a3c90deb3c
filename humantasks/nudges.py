"""Reminders and escalations. They change the task and tell people, and never resume the run."""

from django.utils import timezone

from humantasks import notices
from humantasks.audit import record
from humantasks.models import Action, Task, WorkState
from humantasks.people import holder
from humantasks.schedules import Schedule
from recovery.deadlines.arming import arm
from recovery.deadlines.kinds import deadline
from recovery.runs.waits import expire_wait, lock_wait


def arm_next(task: Task) -> None:
    if at := Schedule.model_validate(task.schedule).next_at:
        arm(NUDGE, task.id, at, workspace=task.workspace_id)


def lock_task(task_id: object) -> Task | None:
    """Lock its run. A task whose time is up is expired first, although no worker has said so yet."""
    tasks = Task.objects.filter(pk=str(task_id))
    for wait_id, expires_at in tasks.values_list("wait_id", "expires_at"):
        lock_wait(wait_id)
        if expires_at and expires_at <= timezone.now():
            expire_wait(wait_id)
    return tasks.first()


@deadline("task.nudge")
def NUDGE(key: str) -> None:
    task = lock_task(key)
    if task is None or not task.is_open:
        return
    now, schedule = timezone.now(), Schedule.model_validate(task.schedule)
    if schedule.take_reminder(now):
        whom = [f"user:{task.claimed_by}"] if holder(task) else task.to
        record(task, Action.REMINDED, detail=f"to {', '.join(whom)}")
        notices.tell(task, Action.REMINDED, whom)
    targets = schedule.take_escalations(now)
    for to in targets:
        record(task, Action.ESCALATED, detail=f"to {', '.join(to)}")
    if added := list(dict.fromkeys(name for to in targets for name in to)):
        task.to = list(dict.fromkeys([*task.to, *added]))
        # A claim would keep out the very people who were called in.
        task.work_state, task.claimed_by, task.delegated_by = WorkState.UNCLAIMED, "", ""
        notices.tell(task, Action.ESCALATED, added)
    task.schedule = schedule.as_json()
    task.save()
    arm_next(task)
