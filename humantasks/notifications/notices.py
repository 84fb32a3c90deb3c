"""Queuing a task's notifications in the outbox, in the transaction that changed the task."""

from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from django.db.models import Q, QuerySet
from django.template.loader import render_to_string

from engagement.channels import find_channel
from engagement.models import Message, State
from engagement.outbox.operations import cancel_unsent, messages_about
from humantasks.access.assignees import address_of, members, outsiders
from humantasks.access.links import issue_link
from humantasks.access.permissions import address_key, key_of
from humantasks.kinds import kind_of, task_ended, task_notified
from humantasks.models import Action, Task, TaskStatus
from humantasks.notifications import slack
from humantasks.notifications.messages import queue_about
from recovery.errors import Invalid
from recovery.values import shown

HEADINGS = {
    Action.OPENED: "Approval needed",
    Action.REMINDED: "Reminder",
    Action.ESCALATED: "Escalated to you",
    Action.REASSIGNED: "Reassigned to you",
    Action.DELEGATED: "Delegated to you",
}
_MOST_DETAILS = 10_000


def notify_assignees(task: Task, reason: Action, assignees: Sequence[str]) -> None:
    """Notify each person once, except those who are barred or have answered."""
    passed, heading = {*task.barred, *task.voters}, HEADINGS[reason]
    inside = members(task.workspace_id, assignees)
    found = {key_of(user.pk): user for named in inside.values() for user in named}
    users = [user for key, user in found.items() if key not in passed]
    for address in dict.fromkeys(filter(None, map(address_of, users))):
        with suppress(Invalid):  # one user's mistyped address must not silence the others
            _mail(task, heading, address, task.url, secret=False)
    for address in outsiders(assignees) if kind_of(task).transferable else ():
        if address_key(address) not in passed:
            _mail(task, heading, address, issue_link(task.run_id, task, address)[1], secret=True)
    slack.announce(task, heading, users)
    task_notified.send(Task, task=task, users=users, reason=reason.value)


def _mail(task: Task, heading: str, address: str, url: str, secret: bool) -> None:
    details = task.details if len(task.details) <= _MOST_DETAILS else ""
    context = {"task": task, "heading": heading, "details": details, "url": url, "secret": secret}
    text, html = (render_to_string(f"bide/mail/task.{kind}", context) for kind in ("txt", "html"))
    subject = f"{heading}: {task.title[:200]}"
    queue_about(task, "email", address, subject, text, html=html, confidential=secret)


def notify_ended(task: Task) -> None:
    cancel_unsent(messages_about(task.id), "Its task was over before it was sent.")
    slack.remove_buttons(task)
    if task.callback_url:
        _post_answer(task)
    task_ended.send(Task, task=task)


def _post_answer(task: Task) -> None:
    vote = task.wait.votes.last() if task.status == TaskStatus.COMPLETED else None
    data = {
        "id": task.id,
        "run_id": task.run_id,
        "key": task.run.key,
        "status": task.status,
        "outcome": task.outcome or task.status,
        "by": task.answered_by or None,
        "comment": task.comment,
        "values": shown(vote.answer)["values"] if vote else {},
    }
    payload = {"type": f"human_task.{task.status}", "timestamp": task.closed_at, "data": data}
    queue_about(task, "webhook", task.callback_url, payload=payload, confidential=True)


def _failed_messages(tasks: Sequence[Task]) -> QuerySet[Message]:
    retrying = Q(state=State.SCHEDULED) & ~Q(last_error="")
    lost = Q(state__in=[State.FAILED, State.SUPPRESSED, State.UNKNOWN])
    return messages_about(*(task.id for task in tasks)).filter(retrying | lost).defer("stored")


def undelivered(tasks: Sequence[Task]) -> set[UUID]:
    """The ids of the tasks with a notification that has not arrived, or may not have."""
    return {UUID(about) for about in _failed_messages(tasks).values_list("about", flat=True)}


def failures(task: Task) -> list[str]:
    words = {State.SCHEDULED.value: "will be tried again", State.UNKNOWN.value: "may not have arrived"}
    lines = []
    for message in _failed_messages([task])[:100]:
        channel, state = find_channel(message.channel), words.get(message.state, message.state)
        reason = message.stop_reason or message.last_error
        lines.append(f"{channel.label} to {channel.mask(message.recipient)}: {state}. {reason}")
    return list(dict.fromkeys(lines))
