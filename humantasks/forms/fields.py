"""Reading and rendering a task's HTML form. `typed` is raw input, nested like the values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from django.http import QueryDict
from django.utils import timezone

from humantasks.forms.layout import FormPart, as_text
from humantasks.forms.numbers import read_number
from humantasks.forms.secrets import is_secret
from recovery.values import parse_json
from recovery.values.secrets import MASK

ROOT = "values"
MOST_ENTRIES = 200
_BLANK = object()
_AMBIGUOUS_TIME = "This time happens twice, as the clocks go back."
_HAS_OFFSET = re.compile(r"T.*[+-]\d\d:\d\d$")


def posted(part: FormPart, data: QueryDict, path: str = ROOT, *, drop_empty: bool = False) -> Any:
    """Extract raw input from a POST, and apply its Add or Remove button if one was pressed."""
    if part.control == "group":
        return {
            name: posted(one, data, f"{path}.{name}", drop_empty=drop_empty)
            for name, one in part.parts.items()
        }
    if part.control == "choices":
        return data.getlist(path)
    if part.control == "checkbox":
        return path in data
    if part.control == "password":
        return str(data.get(path, ""))
    if part.item is None:
        return str(data.get(path, "")).replace("\r\n", "\n").strip()
    paths = [f"{path}.{index}" for index in range(min(len(data.getlist(f"{path}#")), MOST_ENTRIES))]
    entries = [
        posted(part.item, data, one, drop_empty=drop_empty) for one in paths if one != data.get("remove")
    ]
    if data.get("add") == path and len(entries) < MOST_ENTRIES:
        entries.append(None)
    return [entry for entry in entries if not (drop_empty and _untouched(part.item, entry))]


def _untouched(part: FormPart, typed: Any) -> bool:
    """Whether the input is empty or holds only defaults."""
    if part.control == "group":
        return all(_untouched(one, typed[name]) for name, one in part.parts.items())
    if part.control in ("checkbox", "choices") and not typed:
        return not part.node.get("default")  # taking a tick away is an answer
    return not typed or as_text(typed) == as_text(part.node.get("default"))


def read(part: FormPart, typed: Any, errors: dict[str, str], path: str = ROOT) -> Any:
    """Convert raw input to values. What cannot be converted goes into `errors`, by its path."""
    if part.control == "group":
        if not part.required and not part.node.get("default") and _untouched(part, typed):
            return None if part.node.get("nullable") else _BLANK
        values = {name: read(one, typed[name], errors, f"{path}.{name}") for name, one in part.parts.items()}
        return {name: value for name, value in values.items() if value is not _BLANK}
    if part.item is not None:
        entries = [read(part.item, one, errors, f"{path}.{index}") for index, one in enumerate(typed)]
        if not entries and not part.required and not part.node.get("default"):
            return None if part.node.get("nullable") else _BLANK
        return [None if entry is _BLANK else entry for entry in entries]
    if typed == "":
        cleared = part.control in ("text", "textarea") and part.node.get("default")
        return None if part.node.get("nullable") else "" if cleared else _BLANK
    try:
        return _scalar(part, typed)
    except ValueError as error:
        errors[path] = str(error)
        return _BLANK


def _scalar(part: FormPart, typed: Any) -> Any:
    match part.control:
        case "choice":
            return part.options.get(typed, ("", typed))[1]
        case "money":
            return str(read_number(typed, part.control))
        case "integer" | "number":
            number = read_number(typed, part.control)
            return int(number) if number == int(number) else float(number)
        case "datetime-local":
            return local_time(typed).isoformat()
        case "json":
            try:
                return parse_json(typed)
            except (ValueError, RecursionError):
                if typed.startswith(("{", "[")):
                    raise ValueError("This is not valid JSON.") from None
    return typed


def local_time(typed: str) -> datetime:
    """Parse a time, by default in the active time zone. Raises ValueError with a message to show."""
    try:
        moment = datetime.fromisoformat(typed)
    except ValueError:
        raise ValueError("Enter a date and a time.") from None
    if timezone.is_aware(moment):
        return moment
    first, second = (timezone.make_aware(moment.replace(fold=fold)) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        raise ValueError("This time does not exist, as the clocks go forward. Enter another.")
    if first.timestamp() < second.timestamp():
        advice = f"Type {first.isoformat()} for the first, or {second.isoformat()} for the second."
        raise ValueError(f"{_AMBIGUOUS_TIME} {advice}")
    return first


@dataclass
class BoundField:
    """A form part with its value and error, for the template."""

    part: FormPart
    name: str
    label: str
    value: Any = None
    error: str = ""
    fields: list["BoundField"] = field(default_factory=list)
    focus: bool = False

    @property
    def id(self) -> str:
        return quote(self.name)

    def walk(self) -> Iterator["BoundField"]:
        yield self
        for child in self.fields:
            yield from child.walk()


def bound(part: FormPart, typed: Any, path: str = ROOT, label: str = "") -> BoundField:
    """Bind raw input to a form part. `typed` may be a draft from the API, so it may have any shape."""
    if typed is None and not is_secret(part.node):  # a secret's default is only its mask
        typed = part.node.get("default")
    is_default = typed == part.node.get("default")
    if part.control == "datetime-local" and not is_default and _HAS_OFFSET.search(str(typed)):
        part = replace(part, control="text")  # a picker cannot hold an offset
    drawn = BoundField(part, path, label or part.label)
    if part.control == "group":
        given = typed if isinstance(typed, dict) else {}
        drawn.fields = [bound(one, given.get(name), f"{path}.{name}") for name, one in part.parts.items()]
    elif part.control == "choices":
        drawn.value = [as_text(one) for one in typed] if isinstance(typed, list) else []
    elif part.item is not None:
        entries = typed[:MOST_ENTRIES] if isinstance(typed, list) else [None] * part.required
        drawn.fields = [
            bound(part.item, entry, f"{path}.{index}", f"{drawn.label} {index + 1}")
            for index, entry in enumerate(entries)
        ]
    else:
        drawn.value = typed is True if part.control == "checkbox" else as_text(typed)
    return drawn


def attach_errors(form: BoundField, errors: Mapping[str, str]) -> list[BoundField]:
    """Put each error beside the nearest field that was drawn, and return the fields that have one."""
    fields = {one.name: one for one in form.walk()}
    for path, text in errors.items():
        while path and path not in fields:
            path = path.rpartition(".")[0]
        target = fields.get(path, form)
        target.error = target.error or text
        if text.startswith(_AMBIGUOUS_TIME):
            target.part = replace(target.part, control="text")
    return [one for one in fields.values() if one.error]


def labelled_lines(part: FormPart, value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    """Saved values as labelled lines."""
    if part.control == "group" and isinstance(value, dict):
        for name, one in part.parts.items():
            yield from labelled_lines(one, value.get(name), f"{label}: {one.label}" if label else one.label)
    elif part.control == "list" and part.item and isinstance(value, list):
        for number, entry in enumerate(value, 1):
            yield from labelled_lines(part.item, entry, f"{label} {number}")
    elif value == MASK:
        yield label, MASK
    elif isinstance(value, bool):
        yield label, "Yes" if value else "No"
    elif value not in (None, "", []):
        texts = map(as_text, value if part.control == "choices" else [value])
        shown = ", ".join(part.options.get(text, (text,))[0] for text in texts)
        yield label, f"{shown} {part.node.get('currency', '')}".strip()
