"""The parts of a form that take a secret, which its schema marks `writeOnly`."""

from collections.abc import Callable
from typing import Any

from pydantic import Secret, SecretStr

from humantasks.forms.schemas import Schema, resolved

_HOLDERS = ("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties")


def is_secret(node: Schema) -> bool:
    return node.get("writeOnly") is True


def _holds_secret(given: Any, root: Schema, seen: set[int]) -> bool:
    if not isinstance(given, dict) or id(given) in seen:
        return False
    seen.add(id(given))
    node = resolved(given, root)
    inner = list(node.get("properties", {}).values())
    for held in map(node.get, _HOLDERS):
        inner += held if isinstance(held, list) else [held]
    return is_secret(node) or any(_holds_secret(one, root, seen) for one in inner)


def _each_secret(value: Any, given: Any, root: Schema, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each secret. If one cannot be isolated, as in a union, the whole value counts."""
    if value is None or not _holds_secret(given, root, set()):
        return value
    node = resolved(given, root)
    if not is_secret(node):
        if isinstance(value, dict) and node.get("type", "object") == "object" and "properties" in node:
            named, other = node["properties"], node.get("additionalProperties")
            return {
                key: _each_secret(item, named.get(key, other), root, change) for key, item in value.items()
            }
        if isinstance(value, list) and isinstance(node.get("items"), dict) and "prefixItems" not in node:
            return [_each_secret(item, node["items"], root, change) for item in value]
    return change(value)


def with_secret_types(values: Any, schema: Schema) -> Any:
    """Wrap secret values in pydantic's secret types, so that they are saved encrypted and masked."""
    return _each_secret(values, schema, schema, lambda one: (SecretStr if type(one) is str else Secret)(one))


def without_secrets(values: Any, schema: Schema | None) -> Any:
    """Blank a draft's secrets. A mask in their place would be submitted as the secret."""
    return _each_secret(values, schema, schema, lambda one: None) if schema else values
