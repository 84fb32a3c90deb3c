"""Flattening a schema's `allOf`, `if`, `oneOf` and the like into branches, each with its conditions."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from humantasks.forms.references import Schema, resolved, target

MAY_BE_SLOW = re.compile(r'"(pattern|unevaluated|\$ref|\$dynamicRef|\$recursiveRef)')
_MOST = 300  # references may multiply
_DEEPEST = 30
_DEPENDENT = ("dependentSchemas", "dependentRequired", "dependencies")


@dataclass(frozen=True, eq=False)
class Condition:
    """A branch's condition: a value fits `test`, or does not. With no test, only validation can tell."""

    test: Schema | None
    is_met: bool = True

    def holds(self, value: Any) -> bool | None:
        fitting = None if self.test is None else fits(value, self.test)
        return None if fitting is None else fitting == self.is_met


@dataclass(frozen=True, eq=False)
class Branch:
    node: Schema
    conditions: tuple[Condition, ...] = ()

    def applies(self, value: Any) -> bool | None:
        """Whether the value meets all the branch's conditions, or None if that cannot be told."""
        verdicts = [one.holds(value) for one in self.conditions]
        return False if False in verdicts else None if None in verdicts else True


def fits(value: Any, test: Schema) -> bool | None:
    """Validate in this process. None if that might be slow, or cannot be done."""
    from jsonschema import Draft202012Validator  # slow to import, and most processes never need it

    text = json.dumps(test, default=str)
    if MAY_BE_SLOW.search(text) or "uniqueItems" in text:
        return None
    try:
        return Draft202012Validator(test).is_valid(value)
    except (ArithmeticError, TypeError, AttributeError, RecursionError):  # such as an older draft's keyword
        return None


def members_of(node: Schema) -> list[Any]:
    """The members of a union, but for "or null"."""
    either = node.get("oneOf") or node.get("anyOf") or []
    return [one for one in either if isinstance(one, dict) and one.get("type") != "null"]


def branches_of(nodes: Iterable[Any], root: Schema) -> list[Branch]:
    """Every subschema that may describe a value which all these nodes describe."""
    found: list[Branch] = []
    pending = deque(Branch(node) for node in nodes if isinstance(node, dict))
    seen = set()
    while pending and len(found) < _MOST:
        branch = pending.popleft()
        if (key := (id(branch.node), branch.conditions)) not in seen:
            seen.add(key)
            found.append(branch)
            for node, *more in _inner(branch.node, root):
                if isinstance(node, dict) and len(branch.conditions) < _DEEPEST:
                    pending.append(Branch(node, (*branch.conditions, *more)))
    return found


def _inner(node: Schema, root: Schema) -> Iterator[tuple[Any, ...]]:
    if isinstance(node.get("$ref"), str):
        yield (target(node["$ref"], root),)
    yield from ((one,) for one in node.get("allOf", ()))
    if isinstance(node.get("if"), bool):
        yield (node.get("then" if node["if"] else "else"),)
    elif isinstance(node.get("if"), dict):
        test = resolved(node["if"], root) if node["if"].keys() == {"$ref"} else node["if"]
        yield node.get("then"), Condition(test)
        yield node.get("else"), Condition(test, is_met=False)
        yield {"properties": test.get("properties", {})}, Condition(None)  # it may be their only mention
    for word in _DEPENDENT:
        for name, then in node.get(word, {}).items():
            yield {"required": then} if isinstance(then, list) else then, Condition({"required": [name]})
    for word in ("oneOf", "anyOf"):
        if len(members := members_of({word: node.get(word)})) == 1:
            yield (members[0],)
        elif members:
            yield from _alternatives(members, root)


def _alternatives(members: list[Any], root: Schema) -> Iterator[tuple[Any, ...]]:
    shapes = [resolved(one, root) for one in members]
    tags = [_tags(shape, root) for shape in shapes]
    # Only a field with choices in every member, and not the same in all, tells them apart.
    telling = [
        name
        for name in tags[0]
        if all(name in one for one in tags) and any(one[name] != tags[0][name] for one in tags)
    ]
    needed = set.intersection(*(set(shape.get("required", ())) for shape in shapes))
    yield ({"required": sorted(needed)},)
    for member, own in zip(members, tags, strict=True):
        yield member, Condition({"properties": {name: own[name] for name in telling}} if telling else None)


def _tags(shape: Schema, root: Schema) -> dict[str, Schema]:
    parts = {name: resolved(part, root) for name, part in shape.get("properties", {}).items()}
    return {
        name: {"enum": [part["const"]] if "const" in part else part["enum"]}
        for name, part in parts.items()
        if "const" in part or "enum" in part
    }


def properties_of(given: Any, root: Schema, value: Any = None) -> dict[str, list[Any]]:
    """The nodes that may describe each property. With a `value`, not those of branches that it rules out."""
    found: dict[str, list[Any]] = {}
    for branch in branches_of([given], root):
        if (parts := branch.node.get("properties")) and (value is None or branch.applies(value) is not False):
            for name, part in parts.items():
                found.setdefault(name, []).append(part)
    return found


def presence_matters(branches: list[Branch]) -> set[str]:
    """The properties for which the schema may tell being left out from being false."""
    names: set[str] = set()
    tests = [branch.node.get(word) for branch in branches for word in ("if", "not")]
    tests += [branch.node for branch in branches if branch.conditions]
    while tests:
        if isinstance(test := tests.pop(), dict):
            own = test.get("properties", {})
            ticked = {name for name, part in own.items() if part in ({"const": True}, {"enum": [True]})}
            names |= ticked ^ set(test.get("required", ()))
            tests += [
                test.get("not"),
                *(one for word in ("allOf", "anyOf", "oneOf") for one in test.get(word, ())),
            ]
    return names | {name for branch in branches for word in _DEPENDENT for name in branch.node.get(word, ())}
