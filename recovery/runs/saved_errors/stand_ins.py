"""The error that a flow gets in place of a saved one: of the class that was raised, and a `StepFailed`.

None of that class's own code runs to make it: no `__new__`, `__init__`, `__init_subclass__` or metaclass.
"""

from abc import ABCMeta
from collections.abc import Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from inspect import getattr_static
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, Self
from uuid import UUID
from weakref import WeakValueDictionary

import pydantic
import pydantic_core

from recovery.errors import StepFailed
from recovery.runs.saved_errors.attributes import AttributeReader, not_kept
from recovery.runs.saved_errors.classes import ClassLookups, Lineage
from recovery.runs.saved_errors.snapshots import Node, Snapshot

_NO_ROOM = "the error was too large"
_NOT_THE_ORIGINALS = ("__", "_bide_", "bide_call_id")  # prefixes of names
_SLOTS = ("bide_call_id", "_bide_node", "_bide_fields", "_bide_missing", "_bide_lines")
# Python and Bide use these as an error travels, so the original may not override them.
_BUILT_IN = {
    name: vars(BaseException)[name]
    for name in ("__cause__", "__context__", "__suppress_context__", "__traceback__", "__dict__")
} | {"__class__": vars(object)["__class__"]}
_KINDS: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def _slot(error: BaseException, name: str, default: Any) -> Any:
    """Read a slot. It is unset in an instance that the flow made itself, as with `type(error)(text)`."""
    try:
        return object.__getattribute__(error, name)
    except AttributeError:
        return default


class _StandIn(StepFailed):
    _bide_stand_in = True

    def __init_subclass__(cls) -> None:
        """Hides the original's, which may refuse a subclass or put it in a registry."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith(_NOT_THE_ORIGINALS) and name not in _slot(self, "_bide_missing", {}):
            return object.__getattribute__(self, name)
        fields = _slot(self, "_bide_fields", {})
        if name in fields:
            return fields[name]
        if _why_missing(self, name):
            raise AttributeError(name)  # Python goes on to `__getattr__`
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        why = _why_missing(self, name)
        if why is None and hasattr(super(), "__getattr__") and not name.startswith(_NOT_THE_ORIGINALS):
            try:
                return super().__getattr__(name)  # type: ignore[misc]
            except Exception:
                why = "it is not among the error's plain attributes"
        if why:
            raise not_kept(f"{type(self).__name__}.{name}", why)
        return object.__getattribute__(self, name)  # raises the ordinary error, or a property's own

    def __setattr__(self, name: str, value: Any) -> None:
        """Allow writes even if the original is frozen: `contextlib` and `add_note` write to an error."""
        object.__setattr__(self, name, value)
        _slot(self, "_bide_fields", {}).pop(name, None)
        _slot(self, "_bide_missing", {}).pop(name, None)

    def __str__(self) -> str:
        node = _slot(self, "_bide_node", None)
        return super().__str__() if node is None else node.get("text", f"<not kept: {_NO_ROOM}>")

    __repr__ = BaseException.__repr__

    def __bool__(self) -> bool:
        return True

    def __del__(self) -> None:
        """Hides the original's, which would release what this one never held."""


def _why_missing(error: BaseException, name: str) -> str | None:
    why: str | None = _slot(error, "_bide_missing", {}).get(name)
    node = _slot(error, "_bide_node", None)
    if why or node is None or node.get("complete") or name.startswith(_NOT_THE_ORIGINALS):
        return why
    kept = (
        name in object.__getattribute__(error, "__dict__")
        or callable(getattr(type(error), name, None))
        or (name == "args" and "args" in node)
        or ("group" in node and (name == "exceptions" or (name == "message" and "text" in node)))
    )
    return None if kept else _NO_ROOM


class _Group(_StandIn):
    _bide_stand_in = True

    def derive(self, members: Sequence[Exception]) -> Self:
        """`except*` splits a group, and each part is still the failure of that call."""
        text = object.__getattribute__(self, "message")
        part: Any = BaseExceptionGroup.__new__(type(self), text, members)  # type: ignore[type-var]
        vars(part).update(vars(self))
        part._bide_fields = dict(_slot(self, "_bide_fields", {}))
        part._bide_missing = dict(_slot(self, "_bide_missing", {}))
        part._bide_node = {**_slot(self, "_bide_node", {}), "text": BaseExceptionGroup.__str__(part)}
        part.bide_call_id, part.args = _slot(self, "bide_call_id", None), (text, list(members))
        return part  # type: ignore[no-any-return]


class _Validation(_StandIn):
    """A stand-in for a `ValidationError`, whose lines are kept in Rust, where they cannot be put back."""

    _bide_stand_in = True

    def errors(
        self, *, include_url: bool = True, include_context: bool = True, include_input: bool = True
    ) -> list[dict[str, Any]]:
        lines = _slot(self, "_bide_lines", None)
        if lines is None:
            raise not_kept("ValidationError.errors", _NO_ROOM)
        wanted = {"type": True, "loc": True, "msg": True}
        wanted |= {"input": include_input, "ctx": include_context, "url": include_url}
        return [{key: line[key] for key in wanted if wanted[key] and key in line} for line in lines]

    def error_count(self) -> int:
        saved = self._bide_node.get("validation")
        return saved["count"] if saved else len(self.errors())

    def json(self, *, indent: int | None = None, **options: bool) -> str:
        def spell(value: Any) -> str:
            return str(value) if isinstance(value, BaseException) else repr(value)

        return pydantic_core.to_json(self.errors(**options), indent=indent, fallback=spell).decode()


def rebuild(snapshot: Snapshot, call_id: UUID, lookups: ClassLookups) -> Exception:
    """Rebuild the error. All its errors are made before any is filled in, since they may hold each other."""
    nodes, lineages = snapshot["nodes"], snapshot["lineages"]
    members = {number: node["group"][1] if "group" in node else [] for number, node in enumerate(nodes)}
    loaded = {n: lookups.find(lineages[n], BaseException) for n in {node["lineage"] for node in nodes}}
    errors: dict[int, Any] = {}
    for number in TopologicalSorter(members).static_order():
        node = nodes[number]
        inner = [errors[member] for member in members[number]]
        errors[number] = _blank(node, lineages[node["lineage"]], loaded[node["lineage"]], inner)
    reader = AttributeReader(errors, lineages, lookups)
    for number, node in enumerate(nodes):
        _fill(errors[number], node, reader)
        errors[number].bide_call_id = call_id
    return errors[0]  # type: ignore[no-any-return]


def _blank(node: Node, lineage: Lineage, loaded: list[list[type]], members: list[Exception]) -> Any:
    """An instance of all the loaded classes that allow it. One written in C may forbid subclasses."""
    kinds = [kind for alike in loaded for kind in alike if kind not in (Exception, BaseException, StepFailed)]
    with suppress(Exception):
        return _allocate(_subclass(node, lineage, kinds), node, members)
    bases: list[type] = []
    for kind in reversed(kinds):
        with suppress(Exception):
            _allocate(_subclass(node, lineage, [kind, *bases]), node, members)
            bases.insert(0, kind)
    return _allocate(_subclass(node, lineage, bases), node, members)


def _subclass(node: Node, lineage: Lineage, kinds: list[type]) -> Any:
    key = (node["name"], lineage[0]["name"], *map(id, kinds))
    if known := _KINDS.get(key):
        return known
    inherited = {base for kind in kinds for base in kind.__mro__[1:]}
    bases = [kind for kind in dict.fromkeys(kinds) if kind not in inherited]
    ours: type = _StandIn
    for original, special in [(BaseExceptionGroup, _Group), (pydantic.ValidationError, _Validation)]:
        ours = special if original in {*inherited, *bases} else ours
    module, _, path = lineage[0]["name"].partition(":")
    body = {"__module__": module, "__qualname__": path, "__slots__": _SLOTS, "_bide_stand_in": True}
    meta: Any = max(map(type, [ours, *bases]), key=lambda one: len(one.__mro__))
    maker: Any = ABCMeta if issubclass(meta, ABCMeta) else type
    _KINDS[key] = made = maker.__new__(meta, node["name"], (ours, *bases), body | _BUILT_IN)
    return made


def _allocate(kind: Any, node: Node, members: list[Exception]) -> Any:
    if issubclass(kind, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(kind, node["group"][0], members)
    if issubclass(kind, pydantic.ValidationError):
        return pydantic.ValidationError.__new__(kind, node.get("fields", {}).get("title", ""), [])
    native = kind
    while not isinstance(vars(native).get("__new__"), BuiltinFunctionType):
        native = native.__base__
    return native.__new__(kind)


def _fill(error: Any, node: Node, reader: AttributeReader) -> None:
    missing = dict(node.get("missing", {}))

    def read(saved: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, data in saved.items():
            try:
                values[name] = reader.read(data)
            except Exception as problem:  # a deploy may have changed an enum or a dataclass
                missing[name] = f"it no longer fits its class ({type(problem).__name__})"
        return values

    vars(error).update(read(node.get("own", {})))
    for args in read({"args": node["args"]} if "args" in node else {}).values():
        vars(BaseException)["args"].__set__(error, args)
    if "lines" in (validation := node.get("validation", {})):
        saved = {"errors": ["tuple", validation["lines"], ["list", *validation["inputs"]]]}
        for lines, inputs in read(saved).values():
            error._bide_lines = [line | {"input": given} for line, given in zip(lines, inputs, strict=True)]
    error._bide_fields = read(node.get("fields", {}))
    for name, value in error._bide_fields.items():
        # Code written in C, such as `copy.copy` of an `OSError`, reads these past `__getattribute__`.
        member = getattr_static(type(error), name, None)
        if value is not None and isinstance(member, MemberDescriptorType):
            with suppress(AttributeError, TypeError):  # it is read-only
                member.__set__(error, value)
    error.__cause__ = reader.errors.get(node.get("cause", -1))
    error.__context__ = reader.errors.get(node.get("context", -1))
    error.__suppress_context__ = node.get("suppress_context", False)
    error._bide_missing, error._bide_node = missing, node
