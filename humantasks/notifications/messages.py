"""An outbox message about a task, on any channel. Its words are in the active language."""

from typing import Any
from urllib.parse import urlencode

from django.utils.translation import gettext as _

from engagement.outbox.enqueue import queue
from humantasks.models import Action, Outcome, Task


def queue_about(task: Task, channel: str, to: str, subject: str = "", body: str = "", **options: Any) -> None:
    """Tag the message with its task, so that it can be cancelled or updated when the task ends."""
    options |= {"workspace": task.workspace_id, "about": task.id, "run_id": task.run_id}
    queue(channel, to, subject, body, **options)


def heading(task: Task, reason: Action) -> str:
    return {
        Action.OPENED: _("Approval needed") if Outcome.APPROVED in task.choices else _("Answer needed"),
        Action.REMINDED: _("Reminder"),
        Action.ESCALATED: _("Escalated to you"),
        Action.REASSIGNED: _("Reassigned to you"),
        Action.DELEGATED: _("Delegated to you"),
    }[reason]


def outcome_url(task: Task, outcome: str) -> str:
    """The task's page, open at the form of this outcome."""
    return f"{task.url}?{urlencode({'outcome': outcome})}"
