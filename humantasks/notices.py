"""Telling people of a task, in the commit that changed it."""

from collections.abc import Sequence

from humantasks.assignees import members
from humantasks.kinds import task_ended, task_notified
from humantasks.models import Action, Task
from humantasks.people import key_of


def tell(task: Task, reason: Action, assignees: Sequence[str]) -> None:
    """Each person hears once, unless they are barred or have answered."""
    passed = {*task.barred, *task.voters}
    found = {
        key_of(user.pk): user for users in members(task.workspace_id, assignees).values() for user in users
    }
    users = [user for key, user in found.items() if key not in passed]
    task_notified.send(Task, task=task, users=users, reason=reason.value)


def tell_ended(task: Task) -> None:
    task_ended.send(Task, task=task)
