"""One-click unsubscribe links (RFC 8058). A link holds a hash and a mask, never the address."""

from django.core import signing

from engagement.addresses import mask_address
from engagement.models import HashKey, Message
from recovery.base.links import public_url
from recovery.errors import NotFound

_SALT = "bide.unsubscribe"


def unsubscribe_url(message: Message) -> str:
    named = [message.workspace_id, message.address_hash, mask_address(message.recipient)]
    return public_url(f"/unsubscribe/{HashKey.signer(_SALT).sign_object(named)}/")


def with_footer(message: Message) -> str:
    """The message's body, with an unsubscribe link for mail programs that show no button."""
    footer = f"\n\nUnsubscribe: {unsubscribe_url(message)}\n" if message.unsubscribable else ""
    return message.content.body + footer


def read_token(token: str) -> tuple[str, str, str]:
    """The workspace, the address's hash and its mask."""
    try:
        workspace, address_hash, mask = HashKey.signer(_SALT).unsign_object(token)
    except signing.BadSignature:
        raise NotFound("This link is not whole. Copy all of it from the message.") from None
    return workspace, address_hash, mask
