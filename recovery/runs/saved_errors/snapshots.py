"""A snapshot of an error and of the errors that it holds: bounded JSON data, whatever they are."""

from collections.abc import Callable, Iterator
from functools import partial
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypedDict

import pydantic

from recovery.errors import MESSAGE_LIMIT, message
from recovery.runs.saved_errors.attributes import AttributeWriter, Oversize, Unfit
from recovery.runs.saved_errors.classes import Lineage, is_stand_in, lineages_of

MAX_BYTES = 512 * 1024
MAX_ERRORS = 2000
_MAX_ARGS = 100
_EFFORT = 4 * MAX_BYTES  # with what was written and then dropped, so that it bounds the time

_BUILT_IN = (object, BaseException, BaseExceptionGroup)


class Node(TypedDict, total=False):
    """One error. Numbers refer to the snapshot's lists."""

    lineage: int
    name: str
    group: tuple[str, list[int]]  # an exception group's message and members
    cause: int
    context: int
    suppress_context: bool
    text: str
    args: Any
    own: dict[str, Any]  # its `__dict__`
    fields: dict[str, Any]  # what its class gives it: slots, properties and constants
    missing: dict[str, str]  # each attribute that was not kept, and why
    complete: bool  # every attribute is listed, as kept or as missing
    validation: dict[str, Any]  # pydantic's `errors()` and `error_count()`


class Snapshot(TypedDict):
    nodes: list[Node]  # the first is the error itself
    lineages: list[Lineage]


def snapshot_of(error: BaseException) -> Snapshot:
    return _Recorder().record(error)


def _native(owner: type, name: str, error: BaseException) -> Any:
    """Reads a built-in field past whatever the error's class overrides."""
    return vars(owner)[name].__get__(error)


class _Recorder:
    def __init__(self) -> None:
        self._room, self._effort, self._losses = MAX_BYTES, _EFFORT, 0
        self._errors: list[BaseException] = []
        self._numbers: dict[int, int] = {}  # by `id`, in the order of `_errors`
        self._kinds: dict[type, int] = {}

    def record(self, error: BaseException) -> Snapshot:
        self._refer(error)
        nodes = [self._node(number, one) for number, one in enumerate(self._errors)]  # the list grows
        return {"nodes": nodes, "lineages": lineages_of(list(self._kinds))}

    def _lineage(self, kind: type) -> int:
        return self._kinds.setdefault(kind, len(self._kinds))

    def _refer(self, error: BaseException) -> int:
        """An error's number. Past the limit, errors of one class share one, so no group loses members."""
        key = id(error)
        if len(self._errors) >= MAX_ERRORS and key not in self._numbers:
            key = key if issubclass(type(error), BaseExceptionGroup) else id(type(error))
        if key not in self._numbers:
            self._numbers[key] = len(self._errors)
            self._errors.append(error)
        return self._numbers[key]

    def _node(self, number: int, error: BaseException) -> Node:
        kind = type(error)
        node: Node = {"lineage": self._lineage(kind), "name": kind.__name__}
        detailed = number < MAX_ERRORS and self._room > 0
        if detailed and (cause := _native(BaseException, "__cause__", error)) is not None:
            node["cause"] = self._refer(cause)
        if issubclass(kind, BaseExceptionGroup):
            members = map(self._refer, _native(BaseExceptionGroup, "exceptions", error))
            text = _native(BaseExceptionGroup, "message", error)[:MESSAGE_LIMIT] if detailed else ""
            node["group"] = text, list(members)
        if detailed:
            node["text"] = message(error)
            self._room -= len(node["text"])
            self._attributes(node, error)
            node["suppress_context"] = _native(BaseException, "__suppress_context__", error)
            if (context := _native(BaseException, "__context__", error)) is not None:
                node["context"] = self._refer(context)
        return node

    def _write(self, read: Callable[[], Any], *, whole: bool = False) -> Any:
        """Write one value, in at most half of the room left, so a large one cannot crowd out the rest."""
        writer = AttributeWriter(max(min(self._room // 2, self._effort), 100), self._refer, self._lineage)
        known = len(self._errors)
        try:
            data = writer.write(read())
            if whole and writer.gaps:
                raise Unfit("it is not plain data")
        except BaseException as problem:  # it runs the error's own code, which may raise anything
            self._losses += 1
            while len(self._errors) > known:
                self._errors.pop()
                self._numbers.popitem()
            if isinstance(problem, Unfit):
                raise
            why = f"reading it raised {type(problem).__name__}"
            raise Unfit("it is too large" if isinstance(problem, Oversize) else why) from None
        finally:
            self._effort -= writer.size
        self._room -= writer.size
        self._losses += writer.gaps
        return data

    def _item(self, value: Any) -> Any:
        try:
            return self._write(lambda: value)
        except Unfit as why:
            return ["gap", str(why)]

    def _attributes(self, node: Node, error: BaseException) -> None:
        node["own"], node["fields"], node["missing"] = {}, {}, {}
        own, fields, missing = node["own"], node["fields"], node["missing"]
        losses = self._losses

        def keep(into: dict[str, Any], name: str, read: Callable[[], Any], needed: bool = True) -> None:
            """Save one attribute. If not `needed`, it can be left to the class, which gives it on replay."""
            if self._room <= 0:
                raise Oversize
            self._room -= len(name) + 4
            try:
                into[name] = self._write(read, whole=not needed)
            except Unfit as why:
                if needed:
                    missing[name] = str(why)
                    self._room -= len(missing[name])

        inherited = dict(_class_attributes(type(error)))
        try:
            for name, value in _native(BaseException, "__dict__", error).copy().items():
                if type(name) is str and len(name) < 1000:
                    keep(own, name, partial(lambda held: held, value))
            for name, member in inherited.items():
                if _is_stored(member) and _is_set(member, error):
                    keep(fields, name, partial(getattr, error, name))
            if is_stand_in(type(error)):  # a step has raised an error that its flow caught
                for name in sorted(getattr(error, "_bide_fields", {}).keys() - fields.keys()):
                    keep(fields, name, partial(getattr, error, name))
                missing |= getattr(error, "_bide_missing", {})
            self._args(node, _native(BaseException, "args", error))
            if issubclass(type(error), pydantic.ValidationError):
                self._validation(node, error)
            # A property that ran on what is left might give a wrong answer, not fail.
            lossy = self._losses > losses or bool(missing)
            for name, member in inherited.items():
                if not (name.startswith("_") or name in own or name in missing or _is_stored(member)):
                    computed = hasattr(type(member), "__get__")
                    keep(fields, name, partial(getattr, error, name), needed=lossy and computed)
        except Oversize:
            return
        node["complete"] = True

    def _args(self, node: Node, args: tuple[Any, ...]) -> None:
        if len(args) <= _MAX_ARGS:
            node["args"] = ["tuple", *map(self._item, args)]
            return
        try:
            node["args"] = self._write(lambda: args)
        except Unfit as why:
            node["missing"]["args"] = str(why)

    def _validation(self, node: Node, error: Any) -> None:
        """Save a pydantic error's lines. Each input is written alone, as it may be a large document."""
        try:
            node["validation"] = {"count": self._write(error.error_count)}
            lines = self._write(partial(error.errors, include_input=False))
            node["validation"] |= {"lines": lines, "inputs": [self._item(e["input"]) for e in error.errors()]}
        except Unfit as why:
            node["missing"] |= {"errors": str(why), "json": str(why)}


def _class_attributes(kind: type) -> Iterator[tuple[str, Any]]:
    """What the class gives its instances, other than methods."""
    members = {
        name: member
        for base in reversed(kind.__mro__)
        if base not in _BUILT_IN and not is_stand_in(base)
        for name, member in vars(base).items()
    }
    for name, member in members.items():
        if not (name.startswith("__") or callable(member) or isinstance(member, classmethod)):
            yield name, member


def _is_stored(member: Any) -> bool:
    """Whether it is a slot, or a field of a class written in C, such as `errno`."""
    return type(member) in (MemberDescriptorType, GetSetDescriptorType)


def _is_set(member: Any, error: BaseException) -> bool:
    try:
        member.__get__(error)
    except Exception:
        return False
    return True
