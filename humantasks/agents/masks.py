"""Recognising a secret's mask, whole or damaged, so that it is never taken for a value."""

import re
from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from humantasks.agents.plans import MASK, Arguments
from recovery.errors import Invalid

# The mask's bullet: as it is, escaped once too often, or read in the wrong encoding.
_BULLET = r"(?:•|\\u2022|&bull;|&#8226;|&#x2022;|%E2%80%A2|â€¢|â\x80¢)"
_IN_A_SECRET = re.compile(rf"{_BULLET}|\A\s*[*●·∙⋅◦?\ufffd][*●·∙⋅◦?\ufffd\s]*\Z", re.IGNORECASE)
# Ordinary text has bullets too, as in a list or in "•••• 4242".
_ELSEWHERE = re.compile(rf"{_BULLET}{{5}}|\A\s*(?:{_BULLET}\s*)+\Z", re.IGNORECASE)


def masked_secret(arguments: Arguments) -> str | None:
    """The name of a secret argument that holds a mask in place of its value."""
    return next(
        (name for name in sorted(arguments.secret) if _holds(arguments.values[name], _IN_A_SECRET)), None
    )


def check_secret(name: str, value: Any, before: Any = None) -> None:
    """Refuse an edited secret that is blank or a damaged mask."""
    if _holds(value, _IN_A_SECRET) or _is_blank(value) or _was_emptied(value, before):
        raise Invalid(
            "arguments",
            _(
                "the mask of %(name)s is damaged. Write %(mask)s to keep that secret, "
                "or the whole of a new one"
            )
            % {"name": name, "mask": MASK},
        )


def check_not_moved(field: str, name: str, value: Any, before: Any) -> None:
    """Refuse a mask in a place that held none."""
    if _holds([name, value], _ELSEWHERE) and not _holds(before, _ELSEWHERE):
        raise Invalid(
            field, _("a mask stands for a secret only in its own place. Type the value of %s") % name
        )


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _was_emptied(value: Any, before: Any) -> bool:
    """Whether the edit blanked some text inside a secret, whose content the editor could not see."""
    if isinstance(value, dict) and isinstance(before, dict):
        return any(_was_emptied(item, before.get(key)) for key, item in value.items())
    if isinstance(value, list) and isinstance(before, list):
        return any(map(_was_emptied, value, before))
    return _is_blank(value) and bool(before) and not _is_blank(before)


def _holds(value: Any, mask: re.Pattern[str]) -> bool:
    return any(mask.search(text) for text in _texts(value))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
