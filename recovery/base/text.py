"""Checking text that is stored as it is, escaping text that goes to a terminal, and listing names."""

import re
from collections.abc import Iterable
from typing import Any

from recovery.errors import Invalid

MAX_NAME = 255
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def checked_text(value: Any, field: str, limit: int = MAX_NAME, *, blank: bool = False) -> str:
    """Validate text that goes into a column as it is, such as a key or a title."""
    if not isinstance(value, str):
        raise Invalid(field, f"it must be text, not {type(value).__name__}")
    if not blank and not value.strip():
        raise Invalid(field, "it cannot be empty")
    if len(value) > limit:
        raise Invalid(field, f"it can be at most {limit:,} characters, not {len(value):,}")
    if _UNSTORABLE.search(value):
        raise Invalid(field, "it cannot hold NUL or a lone surrogate")
    return value


def printable(text: str) -> str:
    """Spell out what could steer a terminal, or cannot be stored. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few for a sentence, with a count of the others: "a, b and 3 more"."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
