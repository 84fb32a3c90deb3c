"""Locking a task, which means locking its run."""

from django.utils import timezone

from humantasks.models import Task
from recovery.runs.extension import expire_wait, lock_wait


def lock_task(task_id: object) -> Task | None:
    """Lock and reload a task. If its timeout has passed, expire it first without waiting for a worker."""
    tasks = Task.objects.filter(pk=str(task_id))
    for wait_id, expires_at in tasks.values_list("wait_id", "expires_at"):
        lock_wait(wait_id)
        if expires_at and expires_at <= timezone.now():
            expire_wait(wait_id)
    return tasks.first()
