"""An answer's saved values as labelled lines, in the reader's formats."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, NamedTuple

from django.utils.formats import date_format, time_format
from django.utils.translation import gettext as _

from humantasks.forms.numbers import as_shown
from humantasks.forms.parts import NUMBERS, FormPart, as_text
from humantasks.forms.uploads import size_in_words
from humantasks.languages import moment_in_words
from recovery.values.secrets import MASK


class Line(NamedTuple):
    label: str
    text: str
    file_id: str = ""


def lines_of(part: FormPart, value: Any, label: str = "") -> Iterator[Line]:
    if part.control == "group" and isinstance(value, dict):
        for name, one in part.parts.items():
            yield from lines_of(one, value.get(name), f"{label}: {one.label}" if label else one.label)
    elif part.control == "list" and part.item and isinstance(value, list):
        for number, entry in enumerate(value, 1):
            yield from lines_of(part.item, entry, f"{label} {number}")
    elif value == MASK:
        yield Line(label, MASK)
    elif isinstance(value, bool):
        yield Line(label, _("Yes") if value else _("No"))
    elif value in (None, "", []):
        return
    elif part.control == "file" and isinstance(value, dict) and isinstance(value.get("size"), int):
        yield Line(label, str(value.get("name") or size_in_words(value["size"])), str(value.get("id", "")))
    elif part.control == "file":
        yield Line(label, as_text(value)[:200])
    else:
        entries = value if part.control == "choices" and isinstance(value, list) else [value]
        shown = ", ".join(_shown(part, one) for one in entries)
        yield Line(label, f"{shown} {part.node.get('currency', '')}".strip())


def _shown(part: FormPart, value: Any) -> str:
    with suppress(ValueError, TypeError, OverflowError):  # a serializer may have saved anything
        if part.control in NUMBERS:
            return as_shown(value, is_money=part.control == "money")
        if part.control == "date":
            return date_format(date.fromisoformat(value))
        if part.control == "time" and not (moment := time.fromisoformat(value)).second and not moment.tzinfo:
            return time_format(moment)
        if part.control == "datetime-local":
            return moment_in_words(datetime.fromisoformat(value))
    return part.options.get(part.key_of(value), (as_text(value),))[0]
