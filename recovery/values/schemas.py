"""What an annotation says about its values, taken from pydantic's core schema."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic_core import (
    CoreConfig,
    PydanticSerializationError,
    SchemaValidator,
    ValidationError,
    core_schema,
)

from recovery.values.classes import Classes
from recovery.values.differences import same
from recovery.values.false_records import with_false_records
from recovery.values.parts import is_plain, walk
from recovery.values.plain_json import adapter_for, plain_data

Node = dict[str, Any]

_CONFIG = CoreConfig(val_json_bytes="base64")
_RECORDS = ("model", "dataclass")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "config", "expected", "members", "function")
# Not pydantic's context, which the user's validators would see.
_LOSSES: ContextVar[list[str]] = ContextVar("bide_losses")
_RETRYING = ContextVar("bide_retrying", default=False)


class Schema:
    """An annotation's schema. With `plain_any`, an `Any` outside a model or dataclass becomes plain data."""

    def __init__(self, annotation: Any, *, plain_any: bool = True) -> None:
        self.adapter = adapter_for(annotation)
        self._plain_any = plain_any
        self.adapter.rebuild()  # raises if the annotation is incomplete
        nodes = list(_nodes(self.adapter.core_schema))
        self.classes = Classes(
            cls for node in nodes if isinstance(cls := node.get("cls") or node.get("function"), type)
        )
        # A validator or a hook of the user's may make a set too.
        self.may_hold_sets = any(
            node["type"] in ("set", "frozenset") or "function" in node["type"] or node.get("post_init")
            for node in nodes
        )
        self._has_iterators = any(node["type"] == "generator" for node in nodes)
        self.runs_users_code = any(map(_runs_users_code, nodes))
        self.field_names: dict[str, set[str]] = {}
        for name, field in (pair for node in nodes for pair in _fields(node)):
            self.field_names.setdefault(name, set()).update(_alias_keys(field))

    @functools.cached_property
    def _conversion(self) -> Any:
        return _rewritten(self.adapter.core_schema, self._converting)

    @functools.cached_property
    def _converter(self) -> SchemaValidator:
        return SchemaValidator(self._conversion, _CONFIG)

    @functools.cached_property
    def _reader(self) -> Any:
        if not self._has_iterators:
            return self.adapter
        return SchemaValidator(_rewritten(self.adapter.core_schema, _listing), _CONFIG)

    def converted(self, value: Any, losses: list[str]) -> Any:
        """The value as its annotation takes it. An instance of a class that it names is left as it is."""
        token = _LOSSES.set(losses)
        try:
            return self._converter.validate_python((value,))[0]
        except ValidationError:
            if not any(isinstance(item, Iterator) for item in walk(value)):
                self.adapter.validate_python((value,))  # its errors name no function of this module
            raise
        finally:
            _LOSSES.reset(token)

    def read(self, plain: str) -> Any:
        """What plain JSON reads as, with a list in place of an iterator, so that it can be looked at."""
        return self._reader.validate_json(f"[{plain}]", by_name=True)[0]

    def fits(self, value: Any) -> bool:
        """Whether the value has the annotated types. No validator runs."""
        try:
            try:
                self.adapter.dump_python((value,), warnings="error")
            except TypeError:  # a record that is a key became a dict, which cannot be one
                self.adapter.dump_json((value,), warnings="error")
        except PydanticSerializationError:
            return False
        return True

    def _converting(self, node: Node) -> Any:
        if node["type"] == "union":
            return self._choosing(node)
        if cls := _revalidated(node):
            return _around(node, lambda value, validate: value if isinstance(value, cls) else validate(value))
        if not self._plain_any:
            return node
        if node["type"] == "any" and "serialization" not in node:
            return core_schema.no_info_plain_validator_function(_plain, ref=node.get("ref"))
        if node["type"] == "dict" and node.get("keys_schema", {"type": "any"})["type"] == "any":
            return _around(node, lambda value, validate: _with_text_keys(validate(value)))
        if node["type"] == "json-or-python" and _is_bare_sequence(node):
            return _around(node, lambda value, validate: _plain(list(validate(value))))
        if node["type"] == "typed-dict" and "extras_schema" not in node and _allows_extras(node):
            return node | {"extras_schema": core_schema.no_info_plain_validator_function(_plain)}
        return _listing(node)

    def _choosing(self, union: Node) -> Any:
        """Make a union keep a value that is already one member, which pydantic may convert to another."""

        @functools.cache
        def members() -> list[SchemaValidator]:
            shared = self._conversion.get("definitions", [])
            choices = [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]
            return [SchemaValidator(core_schema.definitions_schema(one, shared), _CONFIG) for one in choices]

        def choose(value: Any, validate: Any) -> Any:
            made = validate(value)
            # Trying again at every level of nested unions would take exponential time.
            if _RETRYING.get() or same(value, made):
                return made
            token = _RETRYING.set(True)
            try:
                return value if any(_takes_as_it_is(member, value) for member in members()) else made
            finally:
                _RETRYING.reset(token)

        return _around(union, choose)


def choices_of(annotation: Any) -> list[Any]:
    """The values of every enum and `Literal` in the annotation."""
    nodes = list(_nodes(adapter_for(annotation).core_schema))
    members = [member.value for node in nodes for member in node.get("members", ())]
    return members + [choice for node in nodes for choice in node.get("expected", ())]


def _runs_users_code(node: Node) -> bool:
    """Whether reading it calls something that may answer differently another time."""
    function = node.get("function")
    function = function["function"] if isinstance(function, dict) else function
    called = (function, node.get("default_factory"), node.get("discriminator"))
    hooked = node.get("post_init") or node.get("custom_init")
    return bool(hooked) or any(callable(one) and not _is_constant(one) for one in called)


def _is_constant(function: Any) -> bool:
    """Whether it is pydantic's own, one of the standard library's types, or a named tuple."""
    while isinstance(function, functools.partial):
        function = function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if isinstance(function, type) and (package in sys.stdlib_module_names or hasattr(function, "_fields")):
        return True
    return package in ("pydantic", "pydantic_core")


def _fields(node: Node) -> list[tuple[str, Node]]:
    if node["type"] == "dataclass-args":
        return [(field["name"], field) for field in node["fields"]]
    return list(node["fields"].items()) if node["type"] in ("model-fields", "typed-dict") else []


def _alias_keys(field: Node) -> list[str]:
    """The top-level keys that a field's alias reads. An alias is a key, a path, or a list of paths."""
    alias = field.get("validation_alias") or []
    if isinstance(alias, str):
        return [alias]
    return [path[0] for path in (alias if alias and isinstance(alias[0], list) else [alias]) if path]


def _takes_as_it_is(member: SchemaValidator, value: Any) -> bool:
    try:
        return same(value, member.validate_python(value))
    except ValidationError:
        return False


def _is_node(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def _nodes(part: Any) -> Iterator[Node]:
    if _is_node(part):
        yield part
    if isinstance(part, dict):
        part = [item for key, item in part.items() if not (_is_node(part) and key in _NOT_SCHEMAS)]
    for item in part if isinstance(part, list | tuple) else ():
        yield from _nodes(item)


def _rewritten(part: Any, change: Callable[[Node], Any]) -> Any:
    """A copy of a schema with each node changed, innermost first, except inside models and dataclasses."""
    if isinstance(part, list | tuple):
        return type(part)(_rewritten(item, change) for item in part)
    if not isinstance(part, dict):
        return part
    if not _is_node(part):
        return {key: _rewritten(item, change) for key, item in part.items()}
    if part["type"] in _RECORDS or _revalidated(part):
        return change(part)

    def stays(key: str, item: Any) -> bool:
        # A key is not a value, and a function around `Any` is how a class defines its own form.
        is_any = _is_node(item) and item["type"] == "any"
        return key in _NOT_SCHEMAS or (is_any and (key == "keys_schema" or "function" in part["type"]))

    return change({key: item if stays(key, item) else _rewritten(item, change) for key, item in part.items()})


def _around(node: Node, function: Callable[[Any, Any], Any]) -> Any:
    inner: Any = {key: item for key, item in node.items() if key != "ref"}
    return core_schema.no_info_wrap_validator_function(function, inner, ref=node.get("ref"))


def _revalidated(node: Node) -> type | None:
    """The node's class, if pydantic would run its validators again on an instance of it."""
    inner = node
    while inner["type"] in ("function-after", "function-wrap", "function-before"):
        inner = inner["schema"]
    if inner["type"] not in _RECORDS:
        return None
    cls: type = inner["cls"]
    if inner is node:
        again = node.get("revalidate_instances") or node.get("config", {}).get("revalidate_instances")
        return cls if again in ("always", "subclass-instances") else None
    function = node["function"]["function"]
    return cls if getattr(cls, getattr(function, "__name__", ""), None) == function else None


def _listing(node: Node) -> Any:
    if node["type"] != "generator":
        return node
    inner: Any = {key: item for key, item in node.items() if key != "ref"}
    return core_schema.no_info_after_validator_function(list, inner, ref=node.get("ref"))


def _is_bare_sequence(node: Node) -> bool:
    """`Sequence[Any]`, whose items pydantic does not look at."""
    return bool(node["python_schema"]["type"] == "is-instance" and node["json_schema"]["type"] == "list")


def _allows_extras(node: Node) -> bool:
    return "allow" in (node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior"))


def _plain(value: Any) -> Any:
    try:
        plain = plain_data(value, _LOSSES.get())
        return plain if is_plain(value) else with_false_records(value, plain)
    except PydanticSerializationError:
        if any(isinstance(item, Iterator) for item in walk(value)):
            raise  # part of it has been used up
        return value  # another member of a union may take it, and otherwise writing it fails


def _with_text_keys(mapping: dict[Any, Any]) -> dict[Any, Any]:
    if all(type(key) is str for key in mapping):
        return mapping
    items = list(mapping.values())
    places = plain_data({key: place for place, key in enumerate(mapping)}, _LOSSES.get())
    return {key: items[place] for key, place in places.items()}
