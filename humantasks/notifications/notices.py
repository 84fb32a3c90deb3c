"""Queuing a task's notifications in the outbox, in the transaction that changed the task."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from engagement.channels import find_channel
from engagement.models import Message, State
from engagement.outbox.operations import cancel_unsent, messages_about
from humantasks.access.absences import substitutes_of
from humantasks.access.assignees import address_of, members, outsiders
from humantasks.access.links import issue_link
from humantasks.access.names import full_name
from humantasks.access.permissions import absent_assignees, address_key, is_eligible, key_of
from humantasks.kinds import kind_of, task_ended, task_notified
from humantasks.languages import language_of, moment_in_words
from humantasks.models import Action, Task, TaskStatus
from humantasks.notifications import slack
from humantasks.notifications.messages import heading, queue_about
from recovery.base.compiled_queries import Compiled
from recovery.errors import Invalid
from recovery.values import shown

_MOST_DETAILS = 10_000


def notify_assignees(task: Task, reason: Action, assignees: Sequence[str]) -> None:
    """Notify each person once, and the substitute of each who is away. Not those who are barred or done."""
    passed = {*task.barred, *task.voters}
    inside = members(task.workspace_id, assignees)
    found = {key_of(user.pk): user for named in inside.values() for user in named}
    users = [user for key, user in found.items() if key not in passed]
    stand_ins = [
        one for one in dict.fromkeys(substitutes_of(users)) if key_of(one.pk) not in {*found, *passed}
    ]
    users += [one for one in stand_ins if is_eligible(one, task) and absent_assignees(one, task)]
    for address, user in {address_of(user): user for user in users if address_of(user)}.items():
        with suppress(Invalid), language_of(user):  # one user's mistyped address must not silence the others
            absent = absent_assignees(user, task) if user in stand_ins else []
            _mail(task, reason, address, task.url, absent=", ".join(map(full_name, absent)))
    for address in outsiders(assignees) if kind_of(task).transferable else ():
        if address_key(address) not in passed:
            with language_of(None):
                _mail(task, reason, address, issue_link(task.run_id, task, address)[1], secret=True)
    slack.announce(task, reason, users)
    task_notified.send(Task, task=task, users=users, reason=reason.value)


def _mail(task: Task, reason: Action, address: str, url: str, secret: bool = False, absent: str = "") -> None:
    details, title = task.details if len(task.details) <= _MOST_DETAILS else "", heading(task, reason)
    context = {"task": task, "heading": title, "details": details, "url": url, "secret": secret}
    context |= {"absent": absent, "due": task.due_at and moment_in_words(task.due_at)}
    text, html = (render_to_string(f"bide/mail/task.{kind}", context) for kind in ("txt", "html"))
    queue_about(task, "email", address, f"{title}: {task.title[:200]}", text, html=html, confidential=secret)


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


def _has_failed() -> Q:
    retrying = Q(state=State.SCHEDULED) & ~Q(last_error="")
    lost = Q(state__in=[State.FAILED, State.SUPPRESSED, State.UNKNOWN])
    return retrying | lost


@Compiled
def _with_failed_messages(subjects: list[str]) -> QuerySet[Message, Any]:
    return Message.objects.filter(_has_failed(), about__in=subjects).values_list("about", flat=True)


def undelivered(tasks: Sequence[Task]) -> set[UUID]:
    """The ids of the tasks with a notification that has not arrived, or may not have."""
    return {UUID(about) for about in _with_failed_messages([str(task.id) for task in tasks])}


def failures(task: Task) -> list[str]:
    words = {
        State.SCHEDULED.value: _("will be tried again"),
        State.UNKNOWN.value: _("may not have arrived"),
        State.FAILED.value: _("failed"),
        State.SUPPRESSED.value: _("suppressed"),
    }
    lines = []
    for message in messages_about(task.id).filter(_has_failed()).defer("stored")[:100]:
        channel, state = find_channel(message.channel), words.get(message.state, message.state)
        reason = message.stop_reason or message.last_error
        parts = {"channel": channel.label, "to": channel.mask(message.recipient), "state": state}
        lines.append(_("%(channel)s to %(to)s: %(state)s.") % parts + f" {reason}")
    return list(dict.fromkeys(lines))
