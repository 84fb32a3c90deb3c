"""The parts of a form that take a secret, which its schema marks `writeOnly`."""

from collections.abc import Callable
from typing import Any

from pydantic import Secret, SecretStr

from humantasks.forms.branches import branches_of
from humantasks.forms.references import Schema

_BY_NAME = ("properties", "patternProperties")
_HOLDERS = ("prefixItems", "items", "additionalProperties")


def is_secret(node: Schema) -> bool:
    return node.get("writeOnly") is True


def _holds_secret(given: Any, root: Schema, seen: set[int]) -> bool:
    if not isinstance(given, dict) or id(given) in seen:
        return False
    seen.add(id(given))
    nodes = [branch.node for branch in branches_of([given], root)]
    inner = [part for node in nodes for word in _BY_NAME for part in node.get(word, {}).values()]
    for held in (node.get(word) for node in nodes for word in _HOLDERS):
        inner += held if isinstance(held, list) else [held]
    return any(map(is_secret, nodes)) or any(_holds_secret(one, root, seen) for one in inner)


def _property_nodes(node: Schema, key: str) -> list[Any]:
    """The nodes that may describe a property. Every pattern counts, since trying one could be slow."""
    own = node.get("properties", {})
    if key in own:
        return [own[key]]
    return [*node.get("patternProperties", {}).values(), node.get("additionalProperties")]


def _each_secret(value: Any, given: list[Any], root: Schema, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each secret. If one cannot be isolated, as in a tuple, the whole value counts."""
    if value is None or not any(_holds_secret(one, root, set()) for one in given):
        return value
    nodes = [branch.node for branch in branches_of(given, root)]
    if not any(map(is_secret, nodes)):
        if isinstance(value, dict) and any("properties" in node for node in nodes):
            return {
                key: _each_secret(
                    item, [one for node in nodes for one in _property_nodes(node, key)], root, change
                )
                for key, item in value.items()
            }
        items = [node["items"] for node in nodes if isinstance(node.get("items"), dict)]
        if isinstance(value, list) and items and not any("prefixItems" in node for node in nodes):
            return [_each_secret(item, items, root, change) for item in value]
    return change(value)


def with_secret_types(values: Any, schema: Schema) -> Any:
    """Wrap secret values in pydantic's secret types, so that they are saved encrypted and masked."""
    return _each_secret(
        values, [schema], schema, lambda one: (SecretStr if type(one) is str else Secret)(one)
    )


def without_secrets(values: Any, schema: Schema | None) -> Any:
    """Blank a draft's secrets. A mask in their place would be submitted as the secret."""
    return _each_secret(values, [schema], schema, lambda one: None) if schema else values
