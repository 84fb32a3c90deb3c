"""What a list says of each task, loaded in a fixed number of queries."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.utils import timezone
from django.utils.translation import gettext as _, gettext_lazy

from humantasks.access.lapsed_claims import hide_lapsed_claims
from humantasks.access.names import Named, full_name, users_in
from humantasks.access.permissions import key_of, unanswerable
from humantasks.agents.approval_tasks import replacements
from humantasks.kinds import is_one_click
from humantasks.models import Outcome, Priority, Task, TaskStatus
from humantasks.notifications import notices
from humantasks.outcomes import label_of
from humantasks.tasks.queries import UserTasks
from recovery.auth.access import User
from recovery.models import Run

Row = dict[str, Any]

PRIORITIES = {
    Priority.LOW: gettext_lazy("Low priority"),
    Priority.NORMAL: gettext_lazy("Normal priority"),
    Priority.HIGH: gettext_lazy("High priority"),
    Priority.URGENT: gettext_lazy("Urgent priority"),
}
_SOON = timedelta(days=1)


def rows_for(tasks: Sequence[Task], reader: UserTasks) -> list[Row]:
    """A list's row for each task. This changes the tasks in memory, so do not save them afterwards."""
    hide_lapsed_claims(tasks)
    _fill_in_process(tasks)
    stuck, failed, replaced = set(unanswerable(tasks)), notices.undelivered(tasks), replacements(tasks)
    return [
        {
            "task": task,
            "stuck": task in stuck,
            "undelivered": task.id in failed,
            "bulk": task.is_open and is_one_click(task) and key_of(reader.user.pk) not in task.voters,
            "absent": full_name(absent) if (absent := reader.stands_in_for(task)) else "",
            "replacement": replaced.get(task.id),
            "priority": "" if task.priority == Priority.NORMAL else PRIORITIES[Priority(task.priority)],
            "is_due_soon": task.due_at and task.due_at < timezone.now() + _SOON,
            "result": _result(task),
        }
        for task in tasks
    ]


def _fill_in_process(tasks: Sequence[Task]) -> None:
    """Release 0.1 did not copy a task's process and requester from its run."""
    old = [task for task in tasks if not task.process]
    model: User = get_user_model()
    columns = ("id", "flow", "started_by", f"started_by__{model.USERNAME_FIELD}")
    runs = {
        id: rest for id, *rest in Run.objects.filter(id__in=[t.run_id for t in old]).values_list(*columns)
    }
    for task in old:
        task.process, starter, name = runs.get(task.run_id, ("", None, ""))
        task.asked_by, task.asked_key = (name, key_of(starter)) if name else ("", "")


def _result(task: Task) -> str:
    words: dict[str, str] = {
        Outcome.APPROVED: _("Approved"),
        Outcome.REJECTED: _("Rejected"),
        TaskStatus.EXPIRED: _("Expired"),
        TaskStatus.CANCELLED: _("Cancelled"),
        TaskStatus.OPEN: "",
    }
    how = task.outcome if task.status == TaskStatus.COMPLETED else task.status
    return words[how] if how in words else label_of(how)


def people_in(rows: Sequence[Row]) -> Iterator[Named]:
    """Everybody whom these rows name, for `names.preloaded`."""
    for task in (row["task"] for row in rows):
        yield from users_in(task.to)
        yield from [(task.asked_by, task.asked_key), (task.answered_by, task.answered_key)]
        yield from [(task.claimed_by, task.claimed_key), (task.delegated_by, task.delegated_key)]
