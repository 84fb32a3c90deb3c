"""Slack's blocks, within its limits. Text is plain, since Slack's markup cannot escape `*` or `_`."""

import html
import json
from bisect import bisect_right
from typing import Any

Block = dict[str, Any]

SECTION = 3000
_LABEL = 75
# Slack refuses from about 12,000 characters, and seems to count the blocks' JSON. The rest is for a link.
_ALL_SECTIONS = 11_000


def length(text: str) -> int:
    """The length of text with `&`, `<` and `>` escaped, as Slack keeps it. An emoji may count as two."""
    return len(html.escape(text, quote=False).encode("utf-16-le", "replace")) // 2


def _start_of(text: str, most: int) -> str:
    ends = range(1, min(len(text), most) + 1)
    return text[: bisect_right(ends, most, key=lambda end: length(text[:end]))]


def shortened(text: str, most: int = SECTION) -> str:
    return text if length(text) <= most else f"{_start_of(text, most - 1)}…"


def fallback(text: str) -> str:
    """A message's `text`, which notifications show. It is markup, and chat.update takes under 4,000."""
    return html.escape(shortened(text), quote=False)


def section(text: str) -> Block:
    return {"type": "section", "text": {"type": "plain_text", "text": shortened(text)}}


def button(label: str, action: str, **more: str) -> Block:
    text = {"type": "plain_text", "text": shortened(label, _LABEL)}
    return {"type": "button", "action_id": action, "text": text, **more}


def sections(*texts: str) -> tuple[list[Block], bool]:
    """As much of the texts as one message takes, and whether that is all of them."""
    blocks: list[Block] = []

    def size_with(part: str) -> int:
        return length(json.dumps([*blocks, section(part)], ensure_ascii=False))

    for text in texts:
        while text.strip():
            part = _start_of(text, SECTION)
            if size_with(part) > _ALL_SECTIONS:
                end = bisect_right(range(1, len(part)), _ALL_SECTIONS, key=lambda n: size_with(part[:n]))
                return [*blocks, section(f"{part[:end]}…")], False
            blocks += [section(part)] if part.strip() else []
            text = text[len(part) :]
    return blocks, True
