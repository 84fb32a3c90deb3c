"""Adaptive Cards, for messages that are not about a file."""

from collections.abc import Sequence
from typing import Any

CARD_TYPE = "application/vnd.microsoft.card.adaptive"
MOST_TEXT = 8000  # Teams refuses a large message outright

Element = dict[str, Any]


def text(words: str, **style: str) -> Element:
    """Plain text as a TextRun, because a TextBlock would read users' text as Markdown."""
    if len(words) > MOST_TEXT:
        words = f"{words[:MOST_TEXT]}… (cut short: Teams takes no more)"
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": words, **style}]}


def card(title: str, body: str = "", more: Sequence[Element] = ()) -> Element:
    heading = [text(title, weight="Bolder", size="Medium")] if title else []
    return {
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": [*heading, *([text(body)] if body else []), *more],
    }
