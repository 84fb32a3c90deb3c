"""Binding raw input and its errors to a form's parts, for the templates."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from django.utils.translation import gettext as _

from humantasks.forms.fields import MOST_ENTRIES, NeedsText, as_typed
from humantasks.forms.parts import FormPart, as_text
from humantasks.forms.secrets import is_secret
from humantasks.forms.uploads import limit_of, size_in_words, too_large
from recovery.files.limits import max_uploads_at_once

# What each picker can hold. A browser silently empties one that is given an offset or microseconds.
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,3})?)?"
_PICKERS = {"time": _CLOCK, "datetime-local": rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}"}


@dataclass
class BoundField:
    """A form part with its value and error."""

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

    @property
    def is_whole(self) -> bool:
        return "." not in self.name

    @property
    def can_be_emptied(self) -> bool:
        """Whether the field may be cleared. One with a default and no null would get its default back."""
        return bool(self.part.node.get("nullable")) or not self.part.node.get("default")

    @property
    def limit(self) -> dict[str, str]:
        """A file field's size limits, with the sentences that state them."""
        most = limit_of(self.part)
        said = (
            _("At most %(size)s, since it is saved within the answer, which can be 1 MiB in all.")
            if self.part.encoding
            else _("At most %(size)s.")
        )
        return {
            "bytes": str(most),
            "together": str(max_uploads_at_once()),
            "note": said % {"size": size_in_words(most)},
            "error": too_large(most),
        }

    def walk(self) -> Iterator["BoundField"]:
        yield self
        for child in self.fields:
            yield from child.walk()


def bound(part: FormPart, typed: Any, path: str, label: str = "", *, is_refused: bool = False) -> BoundField:
    """Bind raw input to a form part. `typed` may be a draft from the API, so it may have any shape."""
    default = None if is_secret(part.node) else as_typed(part, part.node.get("default"))  # or only its mask
    typed = default if typed is None else typed
    if typed and part.control in _PICKERS and not re.fullmatch(_PICKERS[part.control], str(typed)):
        part = replace(part, control="text")
    elif part.control == "text" and isinstance(typed, str) and "\n" in typed:
        part = replace(part, control="textarea")  # a one-line box would join the lines
    drawn = BoundField(part, path, label or part.label)
    if part.control == "group":
        given = typed if isinstance(typed, dict) else {}
        drawn.fields = [
            bound(one, given.get(name), f"{path}.{name}", is_refused=is_refused)
            for name, one in part.parts.items()
        ]
    elif part.control == "choices":
        drawn.value = [as_text(one) for one in typed] if isinstance(typed, list) else []
    elif part.item is not None:
        is_given = isinstance(typed, list) and (typed or not is_refused)
        entries = typed[:MOST_ENTRIES] if is_given else [None] * part.required
        drawn.fields = [
            bound(part.item, entry, f"{path}.{index}", f"{drawn.label} {index + 1}", is_refused=is_refused)
            for index, entry in enumerate(entries)
        ]
    elif part.control == "file":
        drawn.value = typed if isinstance(typed, dict) and "id" in typed else None
    elif part.control == "checkbox":
        drawn.value = typed is True
    else:
        drawn.value = typed if isinstance(typed, str) else as_text(as_typed(part, typed))
    return drawn


def attach_errors(form: BoundField, errors: Mapping[str, str]) -> list[BoundField]:
    """Put each error beside the nearest field that was drawn, and return the fields that have one."""
    fields = {one.name: one for one in form.walk()}
    for path, text in errors.items():
        target = fields.get(path, form)
        for step in () if path in fields else path.split(".")[1:]:  # pydantic names a union's member too
            target = fields.get(f"{target.name}.{step}", target)
        target.error = target.error or text
        if isinstance(text, NeedsText):
            target.part = replace(target.part, control="text")
    return [one for one in fields.values() if one.error]
