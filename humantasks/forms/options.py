"""The choices that a field offers."""

import json
from typing import Any

from django.utils.translation import gettext as _

from humantasks.forms.branches import branches_of, fits, members_of
from humantasks.forms.parts import Options, as_text, is_same
from humantasks.forms.references import Schema, resolved
from humantasks.forms.schemas import is_money
from humantasks.forms.wording import translated

_RULES = ("type", "const", "enum", "not", "minLength", "maxLength")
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
    return _keyed([pair for pair in pairs if all(_allows(rule, pair[1]) for rule in rules)])


def _offered(node: Schema, root: Schema) -> list[tuple[Any, Any]]:
    if "const" in node or "enum" in node:
        values = [node["const"]] if "const" in node else node["enum"]
        if node.get("type") == "boolean" and values == [True] and not node.get("nullable"):
            return []  # a box that must be ticked
        return [(None, value) for value in values if _allows(node, value)]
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


def _allows(node: Schema, value: Any) -> bool:
    rule = {word: node[word] for word in _RULES if word in node}
    rule |= {word: node[word] for word in _RULES_OF_NUMBERS if not isinstance(node.get(word, True), bool)}
    if isinstance(node.get("multipleOf"), int):
        rule["multipleOf"] = node["multipleOf"]
    if is_money(node):
        return True
    if "enum" in rule and not any(is_same(value, one) for one in rule.pop("enum")):
        return False
    return (
        not rule or (rule == {"type": "string"} and isinstance(value, str)) or fits(value, rule) is not False
    )


def _keyed(pairs: list[tuple[Any, Any]]) -> Options:
    """Text is posted as it is, unless a browser would change it or it looks like another choice."""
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
