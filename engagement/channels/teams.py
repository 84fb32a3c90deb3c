"""A card in one person's chat with the Teams bot. A message that follows another replaces it."""

from django.db import OperationalError

from engagement.channels import Channel, NotSent, Refused, Result, Sent, Unknown, register
from engagement.message_links import LABEL, message_url
from engagement.models import Message
from recovery.auth.access import User
from recovery.errors import Invalid
from recovery.transfers import recipients
from recovery.transfers.conf import has_bot
from recovery.transfers.teams import cards, client
from recovery.transfers.teams.responses import CallStatus


def _link_to_rest(message: Message) -> list[cards.Element]:
    if len(message.content.body) <= cards.MOST_TEXT or not (url := message_url(message)):
        return []
    return [{"type": "ActionSet", "actions": [{"type": "Action.OpenUrl", "title": LABEL, "url": url}]}]


@register
class TeamsChannel(Channel):
    name = "teams"
    label = "Microsoft Teams"

    def recipient(self, text: str, workspace: str) -> str:
        """Normalise a user's name or address to `user:NAME`."""
        if not has_bot():
            raise Invalid("to", "no Teams bot is set up: see docs/how-to/teams.md")
        to = recipients.parse_recipient(text if "@" in text or ":" in text else f"user:{text}")
        user: User = recipients.find_recipient(to, workspace).user
        return f"user:{user.get_username()}"

    def can_repeat(self, message: Message) -> bool:
        return message.follows_id is not None  # a replacement, made twice, is the same replacement

    def send(self, message: Message) -> Result:
        if not has_bot():
            return NotSent("This worker has no BIDE_TEAMS_APP_ID.")
        try:
            chat = recipients.find_recipient(message.recipient, message.workspace_id)
        except Invalid:
            return Refused("This person has left the workspace, or no longer has a chat with the bot.")
        except OperationalError:
            return NotSent("PostgreSQL did not say which chat is this person's.")
        content = message.content
        given = content.payload.get("card") if isinstance(content.payload, dict) else None
        try:
            card = given or cards.card(content.subject, content.body, _link_to_rest(message))
        except OperationalError:
            return NotSent("PostgreSQL did not give the key for the link to the whole message.")
        activity = {
            "summary": (content.subject or content.body)[:200],
            "attachments": [{"contentType": cards.CARD_TYPE, "content": card}],
        }
        if message.follows:
            outcome = client.replace_activity(chat, message.follows.receipt["id"], activity)
        else:
            outcome = client.send_activity(chat, activity)
        match outcome.verdict:
            case CallStatus.CONFIRMED:
                return Sent({"id": outcome.activity_id} if outcome.activity_id else {})  # a 202 may have none
            case CallStatus.NOT_STARTED:
                return NotSent(outcome.cause, outcome.retry_after)
            case CallStatus.REFUSED:
                return Refused(outcome.cause)
        return Unknown(outcome.cause)
