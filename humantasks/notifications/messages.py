"""Queuing an outbox message about a task, on any channel."""

from typing import Any

from engagement.outbox.enqueue import queue
from humantasks.models import Task


def queue_about(task: Task, channel: str, to: str, subject: str = "", body: str = "", **options: Any) -> None:
    """Tag the message with its task, so that it can be cancelled or updated when the task ends."""
    options |= {"workspace": task.workspace_id, "about": task.id, "run_id": task.run_id}
    queue(channel, to, subject, body, **options)
