"""The choices that a field offers."""

import json
from typing import Any

from django.utils.translation import gettext as _

from humantasks.forms.branches import Branch, branches_of, fits, members_of
from humantasks.forms.parts import Options, as_text
from humantasks.forms.references import Schema, resolved
from humantasks.forms.schemas import is_money
from humantasks.forms.wording import translated

_RULES = ("type", "const", "not", "minLength", "maxLength")
_RULES_OF_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def options_of(every: list[Any], shapes: list[Schema], root: Schema) -> Options:
    """The choices that some branch accepts. There are none if a branch takes any value of a type."""
    rules = [one.node for one in branches_of(every, root) if not one.conditions]
    certain = [resolved(one, root) for one in every]
    pairs = next(filter(None, (_offered(one, root) for one in certain)), [])
    if not pairs and not any("type" in one for one in certain):
        offers = [_offered(one, root) for one in shapes]
        is_open = any("type" in one and not offer for one, offer in zip(shapes, offers, strict=True))
        if not is_open and (not every or len(offers) > 1):
            pairs = [pair for offer in offers for pair in offer]
    for rule in rules:
        pairs = _allowed(rule, pairs)
    return _keyed(pairs)


def _offered(node: Schema, root: Schema) -> list[tuple[Any, Any]]:
    if "const" in node or "enum" in node:
        values = [node["const"]] if "const" in node else node["enum"]
        if node.get("type") == "boolean" and values == [True] and not node.get("nullable"):
            return []  # a box that must be ticked
        return _allowed(node, [(None, value) for value in values])
    if node.get("type") == "boolean" and node.get("nullable"):
        return [(None, True), (None, False)]
    members = [resolved(one, root) for one in members_of(node)]
    if node.get("type") == "boolean" or not all("const" in one or "enum" in one for one in members):
        return []
    return [
        (one.get("title") if "const" in one else None, value)
        for one in members
        for value in ([one["const"]] if "const" in one else one["enum"])
    ]


def _allowed(node: Schema, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Those of the labels and values that this node's own rules let through."""
    rule = {word: node[word] for word in _RULES if word in node}
    rule |= {word: node[word] for word in _RULES_OF_NUMBERS if not isinstance(node.get(word, True), bool)}
    if isinstance(node.get("multipleOf"), int):
        rule["multipleOf"] = node["multipleOf"]
    if is_money(node):  # its choices may be text
        return pairs
    if "enum" in node:  # the validator would take long over thousands
        listed = set(map(_identity, node["enum"]))
        pairs = [pair for pair in pairs if _identity(pair[1]) in listed]
    return [pair for pair in pairs if not rule or fits(pair[1], rule) is not False]


def _identity(value: Any) -> Any:
    return value if type(value) in (int, float) else json.dumps(value, sort_keys=True)


def possible(options: Options, name: str, group: list[Branch], root: Schema) -> Options:
    """The options, less those that would make the group invalid whatever its other fields hold."""
    certain = [one.node for one in group if not one.conditions]
    tests = [node.get("not") for node in certain]
    tests += [node.get("if") for node in certain if node.get("then") in (False, {"not": {}})]
    for test in tests:
        is_simple = isinstance(test, dict) and not test.keys() - {"properties", "required"}
        if is_simple and test and {*test.get("properties", ()), *test.get("required", ())} == {name}:
            options = {key: one for key, one in options.items() if not fits({name: one[1]}, test)}
    for members in filter(None, map(members_of, certain)):
        nodes = [resolved(resolved(one, root).get("properties", {}).get(name), root) for one in members]
        pairs = [(key, value) for key, (_label, value) in options.items()]
        taken = {key for node in nodes for key, _value in _allowed(node, pairs)}
        options = {key: one for key, one in options.items() if key in taken}
    return options


def _keyed(pairs: list[tuple[Any, Any]]) -> Options:
    """Key each choice by what the page posts: its text, or its JSON if that would be altered or clash."""
    options: Options = {}
    others = {as_text(value) for _label, value in pairs if not isinstance(value, str)}
    for label, value in pairs:
        text = as_text(value)
        is_plain = text == " ".join(text.split()) and text[:1] not in ('"', "") and text not in others
        key = text if is_plain or not isinstance(value, str) else json.dumps(value)
        shown = (
            (_("Yes") if value else _("No"))
            if isinstance(value, bool)
            else translated(text)
            if is_plain
            else key
        )
        if value is not None:
            options.setdefault(key, (translated(str(label)) if label else shown, value))
    return options


def yes_or_no() -> Options:
    return _keyed([(None, True), (None, False)])
