"""E-mail addresses: how they are read, and the hash and mask that stand for one."""

import hmac
from collections.abc import Callable
from email.utils import getaddresses

from django.core.exceptions import ValidationError
from django.core.validators import EmailValidator

from engagement.models import HashKey
from recovery.errors import Invalid
from recovery.values import checked_text

_VALID = EmailValidator()
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))  # they come along with a paste


def parse_address(text: str, field: str = "address") -> str:
    """The bare address, from `ann@example.com` or `Ann <ann@example.com>`. Its domain is made ASCII."""
    text = checked_text(text, field, 1000).translate(_INVISIBLE).strip()
    if "<" in text and text.count("@") == 1 and text.isprintable():
        text = getaddresses([text])[-1][1]
    local, _, domain = text.removeprefix("mailto:").rpartition("@")
    try:
        address = f"{local.strip()}@{domain.strip().lower().encode('idna').decode()}"
        _VALID(address)
    except (ValidationError, UnicodeError):
        raise Invalid(field, "it is not one e-mail address, such as ann@example.com") from None
    if not (address.isascii() and address.isprintable()):
        raise Invalid(field, "the part before the @ must be printable ASCII")
    return address


def hasher() -> Callable[[str], str]:
    """Reads the key once, for hashing many addresses."""
    key = HashKey.objects.values_list("key", flat=True).get().encode()
    return lambda address: hmac.new(key, address.lower().encode(), "sha256").hexdigest()


def hash_address(address: str) -> str:
    return hasher()(address)


def mask_address(address: str) -> str:
    local, _, domain = address.lower().rpartition("@")
    return f"{local[:1] if len(local) > 1 else ''}***@{domain}"[:255]
