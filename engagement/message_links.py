"""Links to the whole text of a message that a chat had to shorten. Its readers may have no account."""

from django.core import signing

from engagement.models import HashKey, Message
from recovery.base.links import public_url
from recovery.errors import NotFound

LABEL = "Read the whole message"
_SALT = "bide.message"


def message_url(message: Message) -> str:
    """The link to a message's whole text. Empty for a confidential one, which no page shows."""
    if message.confidential:
        return ""
    return public_url(f"/messages/{HashKey.signer(_SALT).sign(message.id.hex)}/")


def find_message(token: str) -> Message:
    try:
        message = Message.objects.filter(id=HashKey.signer(_SALT).unsign(token), confidential=False).first()
    except signing.BadSignature:
        raise NotFound("This link is not whole. Copy all of it from the message.") from None
    if message is None:
        raise NotFound("This message is no longer kept.")
    return message
