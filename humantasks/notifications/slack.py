"""A task's messages in Slack. Users' text goes as plain text, since Slack's markup has no escape."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from pydantic import Field

from engagement.channels.slack_blocks import SECTION, button, fallback, length, section
from engagement.conf import conf
from engagement.models import Message, State
from humantasks.kinds import chat_buttons
from humantasks.languages import language_of
from humantasks.models import Action, SlackAccount, Task
from humantasks.notifications.messages import heading, outcome_url, queue_about
from humantasks.outcomes import APPROVED, REJECTED, label_of
from recovery.auth.access import User
from recovery.base.compiled_queries import Compiled
from recovery.base.conf import Settings

OPEN = "open"  # begins the id of each button that only opens a page. No outcome has this name.
_STYLES = {APPROVED: "primary", REJECTED: "danger"}


class SlackSettings(Settings):
    slack_signing_secret: str = Field("", repr=False)


def _outcome_button(task: Task, outcome: str, decides: bool) -> dict[str, Any]:
    if not decides:
        return button(f"{label_of(outcome)}…", f"{OPEN}:{outcome}", url=outcome_url(task, outcome))
    style = {"style": _STYLES[outcome]} if outcome in _STYLES else {}
    return button(label_of(outcome), outcome, value=str(task.id), **style)


def _send(task: Task, to: str, heading: str, note: str, follows: Message | None = None) -> None:
    buttons = [button(_("Open in Bide"), OPEN, url=task.url)]
    title = f"{heading}: {task.title}"
    blocks = [section(text) for text in (title, note) if text.strip()]
    if max(length(title), length(note)) > SECTION:  # nobody should approve what they saw only a part of
        blocks.append(section(_("This is only a part. Open the task in Bide to read all of it.")))
    elif task.is_open and SlackSettings.get().slack_signing_secret:
        buttons[:0] = [_outcome_button(task, *one) for one in chat_buttons(task).items()]
    payload = {"text": fallback(title), "blocks": [*blocks, {"type": "actions", "elements": buttons}]}
    queue_about(task, "slack", to, title, payload=payload, follows=follows)


def announce(task: Task, reason: Action, users: Sequence[User]) -> None:
    for account in SlackAccount.objects.filter(user__in=users) if conf().slack_token else ():
        with language_of(account.user):
            _send(task, account.member_id, heading(task, reason), task.details)


@Compiled
def _posted(about: str) -> QuerySet[Message]:
    return Message.objects.filter(
        about=about, channel="slack", state__in=[State.SENT, State.SENDING]
    ).order_by("id")


def remove_buttons(task: Task) -> None:
    """Replace the buttons of every message with how the task ended."""
    for message in _posted(str(task.id)):
        account = SlackAccount.objects.filter(member_id=message.recipient).first()
        with language_of(account and account.user):
            ended = {"completed": _("Completed"), "expired": _("Expired"), "cancelled": _("Cancelled")}
            _send(task, message.recipient, ended[task.status], task.ending, follows=message)
