"""A task's card in Teams, which is sent to each assignee who has the bot."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.dispatch import receiver

from engagement.models import State
from engagement.outbox.operations import messages_about
from humantasks.kinds import is_one_click, task_ended, task_notified
from humantasks.models import MAX_COMMENT, Outcome, Task
from humantasks.notifications.messages import queue_about
from recovery.auth.access import User
from recovery.errors import Invalid
from recovery.transfers import recipients
from recovery.transfers.conf import has_bot
from recovery.transfers.teams import cards

_CHANNEL = "teams"
VERBS = {"approve": Outcome.APPROVED, "reject": Outcome.REJECTED}
_WHY = {
    "reminded": "A reminder: this is still waiting for you.",
    "escalated": "This has been escalated to you.",
    "reassigned": "This has been reassigned to you.",
    "delegated": "This has been delegated to you.",
}


def task_card(task: Task, remark: str = "", *, asks: bool = False) -> cards.Element:
    actions: list[cards.Element] = [{"type": "Action.OpenUrl", "title": "Open in Bide", "url": task.url}]
    more = [cards.text(remark, weight="Bolder")] if remark else []
    # Nobody should approve what the card could show only a part of.
    if asks and is_one_click(task) and len(task.details) <= cards.MOST_TEXT:
        comment = {"id": "comment", "label": "Comment (optional)", "maxLength": MAX_COMMENT}
        more.append({"type": "Input.Text", "isMultiline": True, **comment})
        click = {"type": "Action.Execute", "data": {"task": str(task.id)}, "fallback": "drop"}
        actions[:0] = [{**click, "title": verb.capitalize(), "verb": verb} for verb in VERBS]
    return cards.card(task.title, task.details, [*more, {"type": "ActionSet", "actions": actions}])


@receiver(task_notified)
def _send(task: Task, users: Iterable[User], reason: str, **_: Any) -> None:
    if not has_bot():
        return
    payload = {"card": task_card(task, _WHY.get(reason, ""), asks=True)}
    for user in dict.fromkeys(chat.user for chat in recipients.chats().filter(user__in=list(users))):
        _queue(task, f"user:{user.get_username() if user else ''}", payload=payload)


@receiver(task_ended)
def _remove_buttons(task: Task, **_: Any) -> None:
    """Cards that have gone, or are going, lose their buttons."""
    if not has_bot():
        return
    sent = messages_about(task.id).filter(channel=_CHANNEL, follows_id=None)
    for message in sent.filter(state__in=[State.SENDING, State.SENT]):
        _queue(task, message.recipient, payload={"card": task_card(task, task.ending)}, follows=message)


def _queue(task: Task, to: str, **options: Any) -> None:
    with suppress(Invalid):  # somebody who cannot be reached must not stop the task
        queue_about(task, _CHANNEL, to, task.title, **options)
