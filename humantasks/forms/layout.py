"""Choosing an HTML control for each part of a form's schema."""

import json
from dataclasses import dataclass, field
from typing import Any

from humantasks.forms.schemas import Schema, is_money, resolved
from humantasks.forms.secrets import is_secret

_DEEPEST = 6
_MOST_PARTS = 500
_FORMATS = {"date": "date", "date-time": "datetime-local", "time": "time", "email": "email", "uri": "url"}
_LONG_TEXT = 255


@dataclass
class FormPart:
    """A control: "group", "list", "choice", "choices", "checkbox", "json", or a kind of text box."""

    control: str
    label: str
    node: Schema
    required: bool
    parts: dict[str, "FormPart"] = field(default_factory=dict)
    item: "FormPart | None" = None
    options: dict[str, tuple[str, Any]] = field(default_factory=dict)  # what is posted: label and value


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def layout(root: Schema) -> FormPart:
    budget = iter(range(_MOST_PARTS))

    def lay(given: Any, name: str, required: bool, depth: int) -> FormPart:
        node = resolved(given, root)
        # The title behind a reference names a type, where the reader wants the field.
        title = given.get("title") if isinstance(given, dict) else None
        label = str(title or name.replace("_", " ").capitalize())
        part = FormPart("json", label, node, required and not node.get("nullable"), options=_options(node))
        kind = node.get("type") if isinstance(node.get("type"), str) else None
        roomy = next(budget, None) is not None and depth < _DEEPEST  # a schema may refer to itself
        if part.options:
            part.control = "choice"
        elif node.get("properties") and roomy:
            part.control, needed = "group", node.get("required", [])
            part.parts = {
                key: lay(one, key, key in needed, depth + 1) for key, one in node["properties"].items()
            }
        elif kind == "array" and isinstance(node.get("items"), dict) and roomy:
            part.item = lay(node["items"], name, True, depth + 1)
            part.options = part.item.options
            part.control = "choices" if part.options else "list"
        elif kind == "string" and is_secret(node):
            part.control = "password"
        elif kind == "string":
            long = node.get("format") == "textarea" or node.get("maxLength", 0) > _LONG_TEXT
            part.control = "textarea" if long else _FORMATS.get(node.get("format", ""), "text")
        elif kind in ("boolean", "integer", "number"):
            part.control = "money" if is_money(node) else "checkbox" if kind == "boolean" else kind
        return part

    return lay(root, "", True, 0)


def _options(node: Schema) -> dict[str, tuple[str, Any]]:
    either = [node] if "const" in node else node.get("oneOf") or node.get("anyOf") or []
    all_constant = all(isinstance(one, dict) and "const" in one for one in either)
    if node.get("type") == "boolean" and node.get("nullable"):
        pairs: list[tuple[Any, Any]] = [("Yes", True), ("No", False)]
    elif node.get("type") != "boolean" and either and all_constant:
        pairs = [(one is not node and one.get("title"), one["const"]) for one in either]
    else:
        pairs = [(None, value) for value in node.get("enum", [])]
    return {
        as_text(value): (str(label or as_text(value)), value) for label, value in pairs if value is not None
    }
