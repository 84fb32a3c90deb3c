"""E-mail addresses, read as mail programs write them and given one normal form."""

import re
from contextlib import suppress
from urllib.parse import parse_qs, unquote

import idna
from django.core.exceptions import ValidationError
from django.core.validators import EmailValidator

from recovery.base.domains import ascii_domain, unicode_domain
from recovery.base.text import checked_text
from recovery.errors import Invalid

_VALID = EmailValidator()
_NOT_ONE = "it is not one e-mail address, such as ann@example.com"
_SEVERAL = "it holds several addresses: give one, or put a name that has an address in double quotes"
# Zero-width and direction marks come along with a paste. The two joiners can be part of a domain.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_FOLD = re.compile(r"\r?\n(?=[ \t])")
_QUOTED = r'(?<!\\)"(?:\\.|[^"\\])*"'
_NEEDLESSLY_QUOTED = re.compile(r'\A"([\w!#$%&\'*+/=?^`{|}~-]+(?:\.[\w!#$%&\'*+/=?^`{|}~-]+)*)"(?=@)')
_COMMENT = r"(?<!\\)\((?:\\.|[^()\\]|\((?:\\.|[^()\\])*\))*\)"
_ENCODED_WORD = r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?="
_OPAQUE = re.compile(f"(?P<quoted>{_QUOTED})|{_COMMENT}|(?P<word>{_ENCODED_WORD})")
# Outlook writes `Ann [mailto:ann@example.com]`, and `Ann <ann@example.com<mailto:ann@example.com>>`.
_BRACKETED = re.compile(r"(?:<([^<>]*)>?>?|\[((?:mailto|smtp):[^\]]*)\])[\s,;]*\Z", re.IGNORECASE)
_ADDRESS_LIKE = re.compile(r"[^\s<>,;:'@\[]+@[^\s<>,;:'@\]]+(?=(\s*[,;>])?)")


def parse_address(text: str, field: str = "address") -> str:
    """The bare address, from `ann@example.com` or `Doe, Ann <ann@example.com>`, with an ASCII domain."""
    address = _ascii(split_mailbox(text, field)[1], field)
    try:
        _VALID(address)
    except ValidationError:
        raise Invalid(field, _NOT_ONE) from None
    if not (address.isascii() and address.isprintable()):
        raise Invalid(field, "the part before the @ must be printable ASCII")
    return address


def normal_address(text: str | None) -> str:
    """The form in which two addresses are compared. Empty if the text is not an address."""
    try:
        return unquoted(parse_address(text or "")).lower()
    except Invalid:
        return ""


def unquoted(address: str) -> str:
    """`"ann"@example.com` is the same mailbox as `ann@example.com`."""
    return _NEEDLESSLY_QUOTED.sub(r"\1", address)


def split_mailbox(text: str, field: str) -> tuple[str, str]:
    """The display name and the address, which is not checked yet. Refuses text that may name two people."""
    text = _FOLD.sub("", _INVISIBLE.sub("", checked_text(text, field, 1000))).strip()
    if len(text.splitlines()) != 1:
        raise Invalid(field, _NOT_ONE)
    if len(text) > 2 and text[0] == text[-1] == "'":
        text = text[1:-1]
    outline = _outline(text)
    found = _BRACKETED.search(outline)
    if found is None:
        return "", _bare(text.rstrip(",; "), field)
    address, name = _bare(text[slice(*found.span(found.lastindex or 0))], field), text[: found.start()]
    for other in _ADDRESS_LIKE.finditer(outline[: found.start()]):
        # "Ann@Work" is a name. With a domain, or with a separator after it, it is another recipient.
        is_address = other[1] or "." in other[0].partition("@")[2].rstrip(".")
        if is_address and _ascii(other[0], field).lower() != _ascii(address, field).lower():
            raise Invalid(field, _SEVERAL)
    unquoted = re.sub(_QUOTED, lambda quoted: re.sub(r"\\(.)", r"\1", quoted[0][1:-1]), name)
    return unquoted.strip(), address


def split_list(text: str) -> list[str]:
    """The items between commas, semicolons and line ends, except for those in quotes or comments."""
    return [
        item
        for line in text.splitlines()
        for part in re.finditer("[^,;]+", _outline(line))
        if (item := line[slice(*part.span())].strip())
    ]


def caseless(text: str) -> str:
    """`text.casefold()`, but a domain after an @ keeps its identity, in Unicode or punycode alike."""
    parts = re.split(r"(?<=@)([^\s<>,;@]+)", text)
    return "".join(_readable(part) if index % 2 else part.casefold() for index, part in enumerate(parts))


def _readable(domain: str) -> str:
    with suppress(UnicodeError):
        return unicode_domain(idna.uts46_remap(domain, std3_rules=False))
    return domain.lower()


def _outline(text: str) -> str:
    """The text at the same length, with comments blanked, and quoted strings and encoded words filled."""
    return _OPAQUE.sub(lambda found: ("_" if found.lastgroup else " ") * len(found[0]), text)


def _bare(text: str, field: str) -> str:
    """The address without its comments, or a `mailto:` or `smtp:` scheme."""
    text = _OPAQUE.sub(lambda found: found[0] if found.lastgroup else "", text).strip()
    scheme, colon, rest = text.partition(":")
    if colon and scheme.lower() == "mailto":
        address, _, query = rest.partition("?")
        if {"to", "cc", "bcc"} & set(parse_qs(query.lower())):
            raise Invalid(field, _SEVERAL)
        return unquote(address)
    return rest if colon and scheme.lower() == "smtp" else text


def _ascii(address: str, field: str) -> str:
    local, at, domain = address.rpartition("@")
    try:
        return f"{local.strip()}{at}{ascii_domain(domain.strip())}"
    except UnicodeError:
        raise Invalid(field, "its domain has a character that no domain may have there") from None
