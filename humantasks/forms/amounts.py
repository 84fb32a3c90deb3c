"""Converting money sent as a JSON number to text, since JSON parsers round numbers."""

from decimal import Decimal
from typing import Any

from humantasks.forms.branches import branches_of
from humantasks.forms.references import Schema, resolved
from humantasks.forms.schemas import is_money
from recovery.errors import Invalid
from recovery.values import MAX_DEPTH


def with_money_as_text(value: Any, given: list[Any], root: Schema, path: tuple[Any, ...] = ()) -> Any:
    """Convert each money value to text. `given` holds the schema nodes that may describe `value`."""
    if not isinstance(value, dict | list | float) or len(path) > MAX_DEPTH:
        return value
    nodes = _members(given, root)
    if isinstance(value, dict):
        nodes = [one.node for one in branches_of(given, root) if one.applies(value) is not False]
        return {
            key: with_money_as_text(item, [_property(node, key) for node in nodes], root, (*path, key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            with_money_as_text(item, [_item(node, index) for node in nodes], root, (*path, index))
            for index, item in enumerate(value)
        ]
    others = {str(node.get("type")) for node in nodes if not is_money(node)}
    if not any(map(is_money, nodes)) or "number" in others:
        return value
    if "string" not in others:
        return str(value)
    if Decimal(str(value)) != Decimal(repr(value)):  # as text, it would be taken for the string
        raise Invalid(".".join(map(str, ("values", *path))), "this number has too many digits to be kept")
    return value


def may_be_text(node: Schema, root: Schema) -> bool:
    kinds = [member.get("type", "string") for member in _members([node], root)]
    return not kinds or any("string" in kind for kind in kinds)


def _members(given: list[Any], root: Schema) -> list[Schema]:
    """Flatten unions into their member nodes. Each is visited once, however often it is referenced."""
    members, pending, seen = [], list(given), set()
    while pending:
        if id(one := pending.pop()) in seen:
            continue
        seen.add(id(one))
        node = resolved(one, root)
        if either := node.get("anyOf") or node.get("oneOf"):
            pending += either
        elif node:
            members.append(node)
    return members


def _property(node: Schema, key: Any) -> Any:
    patterned = next(iter(node.get("patternProperties", {}).values()), None)
    return node.get("properties", {}).get(key) or patterned or node.get("additionalProperties")


def _item(node: Schema, index: int) -> Any:
    first = node.get("prefixItems", [])
    return first[index] if index < len(first) else node.get("items")
