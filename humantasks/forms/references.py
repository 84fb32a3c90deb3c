"""Following a schema's references."""

from typing import Any
from urllib.parse import unquote

from recovery.errors import Invalid

Schema = dict[str, Any]


def target(reference: str, root: Schema) -> Any:
    head, *steps = unquote(reference).split("/")
    found: Any = root if head == "#" else None
    for step in steps:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    if not isinstance(found, dict):
        raise Invalid(
            "form", f"{reference[:100]!r} must point to a part of this schema, as #/$defs/Name does"
        )
    return found


def resolved(given: Any, root: Schema) -> Schema:
    """The node with its references followed and "or null" set aside, as `nullable`."""
    node: Schema = dict(given) if isinstance(given, dict) else {}
    for _ in range(20):
        either = "anyOf" if "anyOf" in node else "oneOf" if "oneOf" in node else "allOf"
        options = node.get(either, [])
        real = [one for one in options if isinstance(one, dict) and one.get("type") != "null"]
        if isinstance(node.get("$ref"), str):
            node = target(node.pop("$ref"), root) | node
        elif len(real) == 1:
            del node[either]
            node = real[0] | node | ({"nullable": True} if len(options) > 1 else {})
        else:
            if isinstance(kinds := node.get("type"), list) and len(set(kinds) - {"null"}) == 1:
                node |= {"type": (set(kinds) - {"null"}).pop(), "nullable": "null" in kinds}
            return node
    raise Invalid("form", "its references go round in a circle")
