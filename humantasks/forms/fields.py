"""Reading a posted form. `typed` is raw input, nested like the values."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.http import QueryDict
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.forms import numbers
from humantasks.forms.amounts import may_be_text, with_money_as_text
from humantasks.forms.parts import NUMBERS, TEXTS, FormPart
from humantasks.forms.references import Schema
from humantasks.forms.wording import worded
from recovery.errors import Invalid
from recovery.values import parse_json
from recovery.values.limits import check_depth
from recovery.values.numbers import floats_in, is_rounded

ROOT = "values"
MOST_ENTRIES = 200
_BLANK = object()


class NeedsText(str):
    """An error that can be corrected only in a text box."""


class _NotPosted(str):
    """The empty input of a field that a script has left out, to get its default."""


@dataclass
class Post:
    """A posted form. `file_at` gives the reference of the file that a part has at a path, or else ""."""

    data: QueryDict
    file_at: Callable[[FormPart, str], Any]
    is_final: bool

    def typed(self, part: FormPart, path: str) -> Any:
        """Extract raw input, and apply the Add or Remove button if one was pressed."""
        data = self.data
        if part.control == "group":
            return {name: self.typed(one, f"{path}.{name}") for name, one in part.parts.items()}
        if part.control == "choices":
            return data.getlist(path)
        if part.control == "checkbox":
            return path in data
        if part.control == "password":
            return str(data.get(path, ""))
        if part.control == "file":
            return "" if data.get("remove") == path else self.file_at(part, path)
        if part.item is None:
            return str(data[path]).replace("\r\n", "\n").strip() if path in data else _NotPosted()
        paths = [f"{path}.{index}" for index in range(min(len(data.getlist(f"{path}#")), MOST_ENTRIES))]
        entries = [self.typed(part.item, one) for one in paths if one != data.get("remove")]
        if data.get("add") == path and len(entries) < MOST_ENTRIES:
            entries.append(None)
        if not self.is_final:
            return entries
        # Empty entries are dropped, but for those that the list needs: their fields say what is missing.
        empty = [index for index, entry in enumerate(entries) if is_untouched(part.item, entry)]
        short = int(part.node.get("minItems", 0)) - (len(entries) - len(empty))
        kept = max(short, 0) if part.required or len(empty) < len(entries) else 0
        return [entry for index, entry in enumerate(entries) if index not in empty[kept:]]


def as_typed(part: FormPart, value: Any) -> Any:
    """Values, such as a default, as if the reader had typed them."""
    if value is None:
        return None
    if part.control == "group" and isinstance(value, dict):
        return {name: as_typed(one, value.get(name)) for name, one in part.parts.items()}
    if part.item and isinstance(value, list):
        return [as_typed(part.item, entry) for entry in value]
    if part.control in NUMBERS:
        return numbers.as_typed(value, part.control)
    if part.control == "json" and isinstance(value, str) and _json(value, or_text=True) != value:
        return json.dumps(value, ensure_ascii=False)
    return value if part.control in ("checkbox", "file") else part.key_of(value)


def is_untouched(part: FormPart, typed: Any, default: Any = None) -> bool:
    """Whether the input is empty or holds only defaults."""
    default = as_typed(part, part.node.get("default")) if default is None else default
    if typed is None:
        return True
    if part.control == "group":
        defaults = default if isinstance(default, dict) else {}
        return all(is_untouched(one, typed.get(name), defaults.get(name)) for name, one in part.parts.items())
    if part.control in ("checkbox", "choices") and not typed:
        return not default  # taking a tick away is an answer
    if part.control == "list" and part.item and typed != default:
        return all(is_untouched(part.item, entry) for entry in typed)
    return not typed or bool(typed == default)


@dataclass
class Reading:
    """Converts raw input to values. What cannot be converted goes into `errors`, by its path."""

    errors: dict[str, str]
    file_value: Callable[[FormPart, Any], Any]
    schema: Schema

    def value(self, part: FormPart, typed: Any, path: str) -> Any:
        if part.control == "group":
            if not part.required and not part.node.get("default") and is_untouched(part, typed):
                return _nothing(part)
            return self._group(part, typed or {}, path)
        if part.item is not None:
            entries = [self.value(part.item, one, f"{path}.{index}") for index, one in enumerate(typed or ())]
            if not entries and not part.required and not part.node.get("default"):
                return _nothing(part)
            return [None if entry is _BLANK else entry for entry in entries]
        if typed in ("", None):
            return self._emptied(part, typed, path) if part.is_prefilled else _nothing(part)
        try:
            if part.control == "json":
                return _exact_json(typed, part.node, self.schema)
            return self.file_value(part, typed) if part.control == "file" else _scalar(part, typed)
        except ValueError as error:
            self.errors.setdefault(path, error.args[0])
            return _BLANK

    def _emptied(self, part: FormPart, typed: Any, path: str) -> Any:
        """The value of a prefilled box that was emptied. Leaving it out would bring its default back."""
        if part.control in TEXTS:
            return ""
        if not isinstance(typed, _NotPosted):
            self.errors.setdefault(path, worded("required"))
        return _BLANK

    def _group(self, group: FormPart, typed: dict[str, Any], path: str) -> dict[str, Any]:
        values: dict[str, Any] = {}

        def read(name: str, part: FormPart) -> None:
            if (value := self.value(part, typed.get(name), f"{path}.{name}")) is not _BLANK:
                values[name] = value

        def so_far() -> dict[str, Any]:
            money = {name for name, part in group.parts.items() if part.control == "money"}
            return {name: Decimal(one) if one and name in money else one for name, one in values.items()}

        for name, part in group.parts.items():
            if not part.variants:
                read(name, part)
        for name, part in group.parts.items():
            if part.variants and typed.get(name):
                fitting = [one for branch, one in part.variants if branch.applies(so_far())]
                read(name, fitting[0] if fitting else replace(part, control="json"))
        for branch in group.branches:  # an empty list, or none, may be what a branch requires
            missing = [
                name for name in branch.node.get("required", ()) if name in group.parts.keys() - values
            ]
            if branch.conditions and missing and branch.applies(so_far()):
                for name in missing:
                    read(name, replace(group.parts[name], required=True, is_conditional=False))
        for name in _ignored(group, so_far()):
            self.errors[f"{path}.{name}"] = worded("unwanted")
        return {name: values[name] for name in group.parts if name in values}


def _nothing(part: FormPart) -> Any:
    return None if part.node.get("nullable") and not part.is_conditional else _BLANK


def _ignored(group: FormPart, values: dict[str, Any]) -> set[str]:
    """What was filled in for one model of a union while another was chosen, which would silently drop it."""
    fitting = [
        set(one.node.get("properties", ())) for one in group.models if one.applies(values) is not False
    ]
    if not fitting:
        return set()
    chosen = max(fitting, key=lambda names: len(names & values.keys()))
    of_any = {name for one in group.models for name in one.node.get("properties", ())}
    return {name for name in values.keys() & of_any - chosen if group.parts[name].is_conditional}


def _scalar(part: FormPart, typed: Any) -> Any:
    match part.control:
        case "choice":
            is_ticked = typed == "on" and "on" not in part.options and "true" in part.options
            return part.options.get("true" if is_ticked else typed, ("", typed))[1]
        case "checkbox" if isinstance(typed, str):  # it shares a text box with another branch's field
            return {"true": True, "yes": True, "false": False, "no": False}.get(typed.lower(), typed)
        case "money":
            return str(numbers.read_number(typed, part.control, part.node.get("currency")))
        case "integer" | "number":
            number = numbers.read_number(typed, part.control, part.node.get("currency"))
            return int(number) if number == int(number) else _exact_float(number)
        case "datetime-local":
            return local_time(typed).isoformat()
    return typed


def _exact_json(typed: str, node: Schema, root: Schema) -> Any:
    """What a box for JSON holds, unless reading it would change a number."""
    value = _json(typed)
    with suppress(Invalid, ArithmeticError):  # it has too many digits, which is said below
        value = with_money_as_text(value, [node], root)
    for number in filter(is_rounded, floats_in(value)):
        text = _('As a number, %(typed)s would become %(read)s. Type "%(typed)s" with the quotes to keep it.')
        raise ValueError(text % {"typed": str(number), "read": repr(number)})
    if isinstance(value, float) and str(value) != repr(value) and may_be_text(node, root):
        text = _('Type "%(typed)s" with the quotes to keep it as it is, or %(read)s for the number.')
        raise ValueError(text % {"typed": typed, "read": repr(value)})
    return value


def _exact_float(number: Decimal) -> float:
    if Decimal(repr(held := float(number))) != number:
        raise ValueError(_("This field cannot keep so many digits. Round the number to 15 digits."))
    return held


def _json(typed: str, *, or_text: bool = False) -> Any:
    try:
        check_depth(value := parse_json(typed), ROOT)
    except (ValueError, RecursionError):
        if typed.startswith(("{", "[")):
            if or_text:
                return None
            raise ValueError(_("This is not valid JSON, or it is nested too deeply.")) from None
        return typed
    return value


def local_time(typed: str) -> datetime:
    """Parse a time, by default in the active time zone. Raises ValueError with a message to show."""
    try:
        moment = datetime.fromisoformat(typed)
    except ValueError:
        raise ValueError(_("Enter a date and a time.")) from None
    if timezone.is_aware(moment):
        return moment
    first, second = (timezone.make_aware(moment.replace(fold=fold)) for fold in (0, 1))
    if first.timestamp() > second.timestamp():
        raise ValueError(_("This time does not exist, as the clocks go forward. Enter another."))
    if first.timestamp() < second.timestamp():
        text = _(
            "This time happens twice, as the clocks go back. "
            "Type %(first)s for the first, or %(second)s for the second."
        )
        raise ValueError(NeedsText(text % {"first": first.isoformat(), "second": second.isoformat()}))
    return first
