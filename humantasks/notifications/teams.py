"""A task's card in Teams, which is sent to each assignee who has the bot."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.dispatch import receiver
from django.utils.translation import gettext as _, gettext_noop

from engagement.models import State
from engagement.outbox.operations import messages_about
from humantasks.access.assignees import find_user
from humantasks.kinds import chat_buttons, task_ended, task_notified
from humantasks.languages import language_of
from humantasks.models import MAX_COMMENT, Task
from humantasks.notifications.messages import outcome_url, queue_about
from humantasks.outcomes import APPROVED, REJECTED, label_of
from recovery.auth.access import User
from recovery.errors import Invalid
from recovery.transfers import recipients
from recovery.transfers.conf import has_bot
from recovery.transfers.teams import cards

_CHANNEL = "teams"
# The verbs of the usual outcomes, as cards that have been sent carry them. Any other's is prefixed.
_VERBS = {APPROVED: "approve", REJECTED: "reject"}
_PREFIX = "outcome:"
_WHY = {
    "reminded": gettext_noop("A reminder: this is still waiting for you."),
    "escalated": gettext_noop("This has been escalated to you."),
    "reassigned": gettext_noop("This has been reassigned to you."),
    "delegated": gettext_noop("This has been delegated to you."),
}


def outcome_of(verb: str) -> str | None:
    if verb.startswith(_PREFIX):
        return verb.removeprefix(_PREFIX)
    return next((outcome for outcome, known in _VERBS.items() if known == verb), None)


def _action(task: Task, outcome: str, decides: bool) -> cards.Element:
    if not decides:
        return {"type": "Action.OpenUrl", "title": f"{label_of(outcome)}…", "url": outcome_url(task, outcome)}
    click = {"type": "Action.Execute", "data": {"task": str(task.id)}, "fallback": "drop"}
    return {**click, "title": label_of(outcome), "verb": _VERBS.get(outcome, _PREFIX + outcome)}


def task_card(task: Task, remark: str = "", *, asks: bool = False) -> cards.Element:
    actions: list[cards.Element] = [{"type": "Action.OpenUrl", "title": _("Open in Bide"), "url": task.url}]
    more = [cards.text(remark, weight="Bolder")] if remark else []
    # Nobody should approve what the card could show only a part of.
    if asks and len(task.details) <= cards.MOST_TEXT and (buttons := chat_buttons(task)):
        comment = {"id": "comment", "label": _("Comment (optional)"), "maxLength": MAX_COMMENT}
        more.append({"type": "Input.Text", "isMultiline": True, **comment})
        actions[:0] = [_action(task, *one) for one in buttons.items()]
    return cards.card(task.title, task.details, [*more, {"type": "ActionSet", "actions": actions}])


@receiver(task_notified)
def _send(task: Task, users: Iterable[User], reason: str, **kwargs: Any) -> None:
    if not has_bot():
        return
    for user in dict.fromkeys(chat.user for chat in recipients.chats().filter(user__in=list(users))):
        with language_of(user):
            card = task_card(task, _(_WHY[reason]) if reason in _WHY else "", asks=True)
        _queue(task, f"user:{user.get_username() if user else ''}", payload={"card": card})


@receiver(task_ended)
def _remove_buttons(task: Task, **kwargs: Any) -> None:
    """Cards that have gone, or are going, lose their buttons."""
    if not has_bot():
        return
    sent = messages_about(task.id).filter(channel=_CHANNEL, follows_id=None)
    # One that Teams accepted with no id cannot be replaced. A click on it says that the task is over.
    for message in sent.filter(state__in=[State.SENDING, State.SENT]).exclude(state=State.SENT, receipt={}):
        with language_of(find_user(message.recipient.removeprefix("user:"))):
            _queue(task, message.recipient, payload={"card": task_card(task, task.ending)}, follows=message)


def _queue(task: Task, to: str, **options: Any) -> None:
    with suppress(Invalid):  # somebody who cannot be reached must not stop the task
        queue_about(task, _CHANNEL, to, task.title, **options)
