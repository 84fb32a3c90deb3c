"""The parts of a form, as they are drawn."""

import json
from dataclasses import dataclass, field
from typing import Any

from humantasks.forms.branches import Branch
from humantasks.forms.references import Schema
from humantasks.forms.schemas import encoding_of
from humantasks.forms.secrets import is_secret
from humantasks.forms.wording import translated
from recovery.runs.extension import File

NUMBERS = ("money", "number", "integer")
TEXTS = ("text", "textarea")

Options = dict[str, tuple[str, Any]]  # by what is posted: the label and the value


@dataclass
class FormPart:
    """A control: "group", "list", "choice", "choices", "checkbox", "file", "json", or a kind of text box."""

    control: str
    label: str
    node: Schema
    required: bool
    parts: dict[str, "FormPart"] = field(default_factory=dict)
    item: "FormPart | None" = None
    options: Options = field(default_factory=dict)
    branches: list[Branch] = field(default_factory=list)  # of a group
    models: list[Branch] = field(default_factory=list)  # those that are a union's models, which ignore extras
    variants: list[tuple[Branch, "FormPart"]] = field(default_factory=list)  # where branches differ on it
    is_conditional: bool = False
    note: str = ""  # when it applies

    @property
    def hint(self) -> str:
        text = str(self.node.get("description", ""))
        return "" if text == File.__doc__ else translated(text)

    @property
    def is_prefilled(self) -> bool:
        """Whether it is drawn with a default, and has no null for its empty box to mean."""
        is_drawn = self.node.get("default") is not None and not (self.is_conditional or is_secret(self.node))
        return is_drawn and not self.node.get("nullable")

    @property
    def is_optional(self) -> bool:
        """Whether it may be left empty whatever else is answered."""
        needs_a_value = self.is_prefilled and not (self.control in TEXTS or self.parts or self.item)
        return not (self.required or self.note or needs_a_value)

    @property
    def encoding(self) -> str:
        return encoding_of(self.node)

    def key_of(self, value: Any) -> str:
        """What the page posts for this choice."""
        same = (key for key, (_label, one) in self.options.items() if is_same(one, value))
        return next(same, as_text(value))


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
