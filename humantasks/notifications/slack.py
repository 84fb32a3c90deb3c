"""A task's messages in Slack. Users' text goes as plain text, since Slack's markup has no escape."""

import html
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from engagement.conf import conf
from engagement.models import Message, State
from engagement.outbox.operations import messages_about
from humantasks.kinds import is_one_click
from humantasks.models import Outcome, SlackAccount, Task
from humantasks.notifications.messages import queue_about
from recovery.auth.access import User
from recovery.base.conf import Settings

_SECTION = 3000


class SlackSettings(Settings):
    slack_signing_secret: str = Field("", repr=False)


def _section(text: str) -> dict[str, Any]:
    text = text if len(text) <= _SECTION else f"{text[: _SECTION - 1]}…"
    return {"type": "section", "text": {"type": "plain_text", "text": text}}


def _button(label: str, action: str, **more: str) -> dict[str, Any]:
    return {"type": "button", "action_id": action, "text": {"type": "plain_text", "text": label}, **more}


def _send(task: Task, to: str, heading: str, note: str, follows: Message | None = None) -> None:
    buttons = [_button("Open in Bide", "open", url=task.url)]
    # Nobody should approve what the message could show only a part of.
    whole = len(task.details) <= _SECTION
    if task.is_open and whole and is_one_click(task) and SlackSettings.get().slack_signing_secret:
        buttons[:0] = [
            _button("Approve", Outcome.APPROVED.value, value=str(task.id), style="primary"),
            _button("Reject", Outcome.REJECTED.value, value=str(task.id), style="danger"),
        ]
    title = f"{heading}: {task.title}"
    blocks = [_section(text) for text in (title, note) if text.strip()]
    payload = {
        "text": html.escape(title, quote=False),
        "blocks": [*blocks, {"type": "actions", "elements": buttons}],
    }
    queue_about(task, "slack", to, title, payload=payload, follows=follows)


def announce(task: Task, heading: str, users: Sequence[User]) -> None:
    for account in SlackAccount.objects.filter(user__in=users) if conf().slack_token else ():
        _send(task, account.member_id, heading, task.details)


def remove_buttons(task: Task) -> None:
    """Replace the buttons of every message with how the task ended."""
    posted = messages_about(task.id).filter(channel="slack", state__in=[State.SENT, State.SENDING])
    for message in posted:
        _send(task, message.recipient, task.get_status_display(), task.ending, follows=message)
