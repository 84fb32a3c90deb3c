"""Addresses as release 0.1 spelt them, by IDNA 2003. Digests and suppressions that it stored hold these.

Nothing is ever sent to such a spelling: that of `ann@straße.example` is `ann@strasse.example`.
"""

from email.utils import getaddresses

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from recovery.base.domains import unicode_domain

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def legacy_address(text: str) -> str:
    """The address as release 0.1 parsed it, in lower case, or empty if refused. This must never change."""
    text = text.translate(_INVISIBLE).strip()
    if "<" in text and text.count("@") == 1 and text.isprintable():
        text = getaddresses([text])[-1][1]
    local, _, domain = text.removeprefix("mailto:").rpartition("@")
    try:
        address = f"{local.strip()}@{domain.strip().lower().encode('idna').decode()}"
        validate_email(address)
    except (ValidationError, UnicodeError):
        return ""
    return address.lower() if address.isascii() and address.isprintable() else ""


def look_alike(address: str) -> str:
    """The different address that release 0.1 confused with this normal one. Empty for nearly all."""
    local, _, domain = address.lower().rpartition("@")
    other = legacy_address(f"{local}@{unicode_domain(domain)}") if "xn--" in domain else ""
    return "" if other == address.lower() else other
