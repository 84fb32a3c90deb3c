"""Showing arguments to a reviewer, so that no character in them is hidden or reorders the text."""

import json
import unicodedata
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

# Controls, format characters (bidirectional ones among them), unassigned ones, and every odd space.
_INVISIBLE_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs"}
# Letters, marks and symbols that also draw nothing: fillers, variation selectors, the blank braille cell.
_INVISIBLE_RANGES = [
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x2800, 0x2800),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFFA0, 0xFFA0),
    (0xFFFC, 0xFFFC),
    (0x1D159, 0x1D159),
    (0xE0100, 0xE01EF),
]


def invisible_characters(text: str, keep: str = " ") -> set[str]:
    return {
        char
        for char in set(text) - set(keep)
        if unicodedata.category(char) in _INVISIBLE_CATEGORIES
        or any(low <= ord(char) <= high for low, high in _INVISIBLE_RANGES)
    }


def with_code_points(text: str) -> str:
    """Spell invisible characters as [U+XXXX], for plain text such as a title."""
    return text.translate({ord(char): f"[U+{ord(char):04X}]" for char in invisible_characters(text)})


def marked_up(text: str) -> SafeString:
    """Escape for HTML, and show each invisible character as a <mark> that no text can imitate."""
    marks = {
        ord(char): f'<mark title="{unicodedata.name(char, "unnamed")}">U+{ord(char):04X}</mark>'
        for char in invisible_characters(text, keep=" \n")
    }
    return mark_safe(escape(text).translate(marks))


def display_text(value: Any) -> str:
    """Format a value. A string keeps its quotes, so that "5" differs from 5, and its line breaks."""
    if isinstance(value, str):
        return f'"{value}"'
    return json.dumps(value, indent=2, ensure_ascii=False)


def editable(value: Any) -> str:
    """Format a value as JSON for editing, with invisible characters escaped."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text.translate(
        {ord(char): json.dumps(char)[1:-1] for char in invisible_characters(text, keep=" \n")}
    )
