"""Choosing an HTML control for each part of a form's schema.

A field that only some branch of the schema has is drawn too, once, with a note on when it applies.
"""

from typing import Any

from humantasks.forms.branches import Branch, branches_of, members_of, presence_matters
from humantasks.forms.notes import note_on
from humantasks.forms.options import options_of, possible, yes_or_no
from humantasks.forms.parts import FormPart as FormPart
from humantasks.forms.references import Schema, resolved
from humantasks.forms.schemas import is_file, is_money
from humantasks.forms.secrets import is_secret
from humantasks.forms.wording import translated

_DEEPEST = 6
_MOST_PARTS = 500
_FORMATS = {"date": "date", "date-time": "datetime-local", "time": "time", "email": "email", "uri": "url"}
_LONG_TEXT = 255
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def layout(root: Schema) -> FormPart:
    return _Layout(root).part([root], [], "", True, 0)


class _Layout:
    def __init__(self, root: Schema) -> None:
        self.root, self.room = root, _MOST_PARTS

    def part(self, every: list[Any], some: list[Any], name: str, required: bool, depth: int) -> FormPart:
        """A value fits `every` one of the first nodes. It may have to fit `some` of the others."""
        root, first = self.root, (every or some or [{}])[0]
        shapes = [resolved(one, root) for one in some]
        node: Schema = {}
        for shape in reversed(
            [resolved(one, root) for one in every] + [one for one in shapes if "type" in one][:1]
        ):
            node |= shape
        if not every:  # a default would be sent whether or not its branch applies
            node = {key: value for key, value in ((shapes or [{}])[0] | node).items() if key != "default"}
        if None in node.get("enum", ()):
            node["nullable"] = True
        # The title behind a reference names a type, where the reader wants the field.
        title = first.get("title") if isinstance(first, dict) else None
        label = translated(str(title or name.replace("_", " ").capitalize()))
        part = FormPart("json", label, node, required and not node.get("nullable"))
        part.options = options_of(every, shapes, root)
        kind = node.get("type") if isinstance(node.get("type"), str) else None
        self.room -= 1
        roomy = self.room >= 0 and depth < _DEEPEST  # a schema may refer to itself
        branches = branches_of([*every, *([{"anyOf": [*some, {}]} if every else {"anyOf": some}])], root)
        kinds = {kind for one in branches for kind in _types(resolved(one.node, root))} - {"null"}
        if part.options:
            part.control = "choice"
        elif is_file(node) or part.encoding:
            part.control = "file"
        elif len(kinds) > 1 and not any("type" in resolved(one, root) for one in every):
            pass  # only JSON can say each of these types
        elif kind in ("object", None) and any(one.node.get("properties") for one in branches) and roomy:
            self._fill_group(part, branches, depth)
        elif kind == "array" and isinstance(node.get("items"), dict) and "prefixItems" not in node and roomy:
            items = [(one, one.node["items"]) for one in branches if "items" in one.node]
            part.item = self.part(*_split(items), name, True, depth + 1)
            part.options = part.item.options
            part.control = "choices" if part.options else "list"
        elif kind == "string" and any(is_secret(one.node) for one in branches):
            part.control = "password"
        elif kind == "string":
            long = node.get("format") == "textarea" or node.get("maxLength", 0) > _LONG_TEXT
            part.control = "textarea" if long else _FORMATS.get(node.get("format", ""), "text")
        elif kind in ("boolean", "integer", "number"):
            part.control = "money" if is_money(node) else "checkbox" if kind == "boolean" else kind
        return part

    def _fill_group(self, group: FormPart, branches: list[Branch], depth: int) -> None:
        group.control, group.branches = "group", branches
        members = [one for branch in branches if len(found := members_of(branch.node)) > 1 for one in found]
        group.models = [
            Branch(shape, branch.conditions)
            for branch in branches
            if any(branch.node is one for one in members)
            and "$ref" in branch.node
            and "title" in (shape := resolved(branch.node, self.root))
        ]
        certain = [one.node for one in branches if not one.conditions]
        needed = {name for node in certain for name in node.get("required", ())}
        needed |= {
            node["discriminator"].get("propertyName")
            for node in certain
            if isinstance(node.get("discriminator"), dict)
        }
        declared: dict[str, list[tuple[Branch, Any]]] = {}
        for branch in branches:
            for name, node in branch.node.get("properties", {}).items():
                declared.setdefault(name, []).append((branch, node))
        for branch in branches:  # it may require a field that it does not describe
            for name in branch.node.get("required", ()):
                declared.setdefault(name, [(branch, group.node.get("additionalProperties", True))])
        delicate = presence_matters(branches)
        for name, found in declared.items():
            if any(node is False and not branch.conditions for branch, node in found):
                continue
            every, some = _split(found)
            part = group.parts[name] = self.part(every, some, name, name in needed, depth + 1)
            if part.control == "choice":
                part.options = possible(part.options, name, branches, self.root)
            part.is_conditional = not every and name not in needed
            if not every:
                self._add_variants(part, found, name, depth)
            is_barred = any(node is False for _branch, node in found)
            may_be_left_out = not part.required and "default" not in part.node
            if (
                part.control == "checkbox"
                and may_be_left_out
                and (not every or is_barred or name in delicate)
            ):
                part.control, part.options = "choice", yes_or_no()
        for name, part in group.parts.items():
            if not part.required:
                wanting = [one for one in branches if name in one.node.get("required", ())]
                having = [branch for branch, node in declared[name] if node is not False]
                part.note = note_on(having if part.is_conditional else wanting, group, part.is_conditional)

    def _add_variants(self, part: FormPart, found: list[tuple[Branch, Any]], name: str, depth: int) -> None:
        """Where branches give a field different types, it is one box, which is read as its branch says."""
        if len(found) < 2 or part.control in ("group", "list", "choice", "choices", "file", "password"):
            return
        variants = [(branch, self.part([node], [], name, False, _DEEPEST)) for branch, node in found if node]
        self.room += len(variants)
        if len({one.control for _branch, one in variants}) > 1:
            part.variants = variants
            part.control = "json" if any(one.control == "json" for _branch, one in variants) else "text"


def _types(node: Schema) -> set[str]:
    """The types that a node names, or that its choices have. An integer counts as a number."""
    values = [node["const"]] if "const" in node else node.get("enum", ())
    said = node.get("type") or [_TYPES.get(type(value), "null") for value in values]
    return {one.replace("integer", "number") for one in (said if isinstance(said, list) else [said])}


def _split(found: list[tuple[Branch, Any]]) -> tuple[list[Any], list[Any]]:
    """The nodes that always apply, and those that may."""
    return (
        [node for branch, node in found if not branch.conditions],
        [node for branch, node in found if branch.conditions and node is not False],
    )
