"""The values that an error holds, as JSON data and back. Each is tagged with its type."""

import base64
import dataclasses
from collections import namedtuple
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.functional import Promise
from pydantic import BaseModel, SecretStr

from recovery.runs.saved_errors.classes import ClassLookups, Lineage, short_name

MAX_DEPTH = 32

_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    int: (hex, lambda text: int(text, 16)),  # Python refuses to print a long one in decimal
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    bytearray: (lambda value: base64.b64encode(value).decode(), lambda t: bytearray(base64.b64decode(t))),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (
        lambda value: str(value // timedelta.resolution),
        lambda text: int(text) * timedelta.resolution,
    ),
    SecretStr: (SecretStr.get_secret_value, SecretStr),
    **{kind: (str, kind) for kind in (Decimal, Fraction, complex, UUID, PosixPath, PurePosixPath)},
}
_FROM_TEXT = {kind.__name__: read for kind, (_, read) in _AS_TEXT.items()}

# Members of an enum are compared by identity, also when its class is not loaded.
_UNLOADED_MEMBERS: dict[tuple[str, str], Enum] = {}


class NotKept:
    """Takes the place of one item of a list or a dict, so that the rest can be kept. Any use of it fails."""

    def __init__(self, why: str) -> None:
        self._why = why

    def __repr__(self) -> str:
        return f"<not kept: {self._why}>"

    def _refuse(self, *_: Any) -> NoReturn:
        raise not_kept("This part of the error", vars(self).get("_why", "it is not plain data"))

    __getattr__ = __bool__ = __str__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __iter__ = __len__ = __getitem__ = __call__ = __int__ = __float__ = _refuse


def not_kept(what: str, why: str) -> AttributeError:
    return AttributeError(
        f"{what} was not kept when Bide saved the error: {why}. "
        "Catch the error in the step, and raise one that holds what the flow needs as plain data."
    )


class Unfit(Exception):
    """A value cannot be kept. The message says why."""


class Oversize(Exception):
    """A value needs more room than it was given."""


class AttributeWriter:
    """Writes one value in about `room` bytes. `refer` gives the number of an error that it holds."""

    def __init__(self, room: int, refer: Callable[[BaseException], int], lineage: Callable[[type], int]):
        self.room, self.size, self.gaps = room, 0, 0
        self._refer, self._lineage = refer, lineage
        self._path: list[int] = []

    def write(self, value: Any) -> Any:
        self._spend(4)
        if id(value) in self._path:
            raise Unfit("it holds itself")
        if len(self._path) > MAX_DEPTH:
            raise Unfit(f"it is nested more than {MAX_DEPTH} levels deep")
        self._path.append(id(value))
        try:
            return self._tagged(value)
        finally:
            self._path.pop()

    def _spend(self, size: int) -> None:
        self.size += size
        if self.size > self.room:
            raise Oversize

    def _text(self, text: str) -> str:
        size = len(text) if len(text) > self.room else len(text.encode(errors="surrogatepass"))
        if size > self.room:
            raise Unfit("it is too large")
        self._spend(size)
        return text

    def _item(self, value: Any) -> Any:
        try:
            return self.write(value)
        except Unfit as why:
            self.gaps += 1
            return ["gap", self._text(str(why))]

    def _key(self, value: Any) -> Any:
        """Write a dict's key or a set's item. It may have no gap, since reading it back hashes it."""
        gaps, data = self.gaps, self.write(value)
        if self.gaps > gaps or issubclass(type(value), BaseException):
            raise Unfit("one of its keys is not plain data")
        return data

    def _tagged(self, value: Any) -> Any:
        kind = type(value)  # `isinstance` would evaluate a lazy object
        if value is None or kind in (bool, float) or (kind is int and value.bit_length() < 64):
            self._spend(len(repr(value)))
            return value
        if issubclass(kind, BaseException):
            return ["error", self._refer(value)]
        if issubclass(kind, Enum):
            return ["enum", self._lineage(kind), value.name, self._key(value.value), self._text(str(value))]
        if issubclass(kind, str):
            return self._text(str.__str__(value))
        if issubclass(kind, Promise) and issubclass(type(text := value + ""), str):  # `gettext_lazy`
            return self._text(str.__str__(text))
        if kind in (bytes, bytearray) and len(value) > self.room:
            raise Unfit("it is too large")
        if kind in _AS_TEXT:
            return [kind.__name__, self._text(_AS_TEXT[kind][0](value))]
        if kind in (datetime, time):
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return [kind.__name__, self._text(value.isoformat()), zone, value.fold]
        if (fields := _fields(value)) is not None:
            shape = "namedtuple" if issubclass(kind, tuple) else "record"
            return [shape, self._lineage(kind), {self._text(name): self._item(item) for name, item in fields}]
        # A subclass with a lookup of its own, such as one that ignores case, would answer differently.
        if issubclass(kind, dict) and kind.__getitem__ is dict.__getitem__:
            return ["dict", *([self._key(key), self._item(item)] for key, item in value.items())]
        for base in (list, tuple):
            if issubclass(kind, base):
                return [base.__name__, *map(self._item, value)]
        for unordered in (set, frozenset):
            if issubclass(kind, unordered):
                return [unordered.__name__, *map(self._key, value)]
        raise Unfit(f"a value of type {kind.__name__[:100]} is not plain data")


def _fields(value: Any) -> list[tuple[str, Any]] | None:
    """The fields of a named tuple, a dataclass or a pydantic model, if they are all that it holds."""
    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if issubclass(kind, BaseModel):
        return None if value.__pydantic_private__ else list(value)
    if dataclasses.is_dataclass(kind):
        named = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return list((named | getattr(value, "__dict__", {})).items())
    return None


class _SortedByRepr:
    """Makes a set iterate in sorted order, since its own differs between processes."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=repr))  # type: ignore[misc]

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self)) + "}" if self else "set()"


_COLLECTIONS: dict[str, type] = {
    "list": list,
    "tuple": tuple,
    "set": type("set", (_SortedByRepr, set), {}),
    "frozenset": type("frozenset", (_SortedByRepr, frozenset), {}),
}


@dataclasses.dataclass
class AttributeReader:
    """Reads what `AttributeWriter` wrote. A class that is not loaded is replaced by a look-alike."""

    errors: dict[int, BaseException]
    lineages: list[Lineage]
    lookups: ClassLookups

    def read(self, data: Any) -> Any:
        match data:
            case ["gap", why]:
                return NotKept(why)
            case ["error", number]:
                return self.errors[number]
            case ["dict", *pairs]:
                return {self.read(key): self.read(item) for key, item in pairs}
            case [tag, *items] if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](map(self.read, items))
            case ["enum", lineage, name, value, text]:
                return self._member(lineage, name, self.read(value), text)
            case ["namedtuple" | "record" as shape, lineage, fields]:
                return self._record(shape, lineage, {name: self.read(item) for name, item in fields.items()})
            case ["datetime" | "time" as tag, text, zone, fold]:
                moment = (datetime if tag == "datetime" else time).fromisoformat(text)
                return moment.replace(tzinfo=ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)
            case [tag, text]:
                return _FROM_TEXT[tag](text)
        return data

    def _class(self, lineage: int) -> Any:
        kinds = self.lookups.find(self.lineages[lineage], object)[0]
        return kinds[-1] if kinds else None

    def _member(self, lineage: int, name: str | None, value: Any, text: str) -> Any:
        if kind := self._class(lineage):
            return kind(value)
        names = [reference["name"] for reference in self.lineages[lineage]]
        mixin = next((base for base in (str, int, float) if f"builtins:{base.__name__}" in names), None)
        make: Any = Enum
        kind = make(short_name(names[0]), {name or text: value}, type=mixin)
        kind.__str__, kind._bide_stand_in = lambda member: text, True
        return _UNLOADED_MEMBERS.setdefault((names[0], repr(value)), kind(value))

    def _record(self, shape: str, lineage: int, fields: dict[str, Any]) -> Any:
        kind = self._class(lineage)
        if shape == "namedtuple":
            name = short_name(self.lineages[lineage][0]["name"])
            make: Any = namedtuple
            return tuple.__new__(kind or make(name, fields, rename=True), fields.values())
        if kind is None:
            return SimpleNamespace(**fields)
        if issubclass(kind, BaseModel):
            return kind.model_construct().model_copy(update=fields)
        record = object.__new__(kind)
        for name, item in fields.items():
            object.__setattr__(record, name, item)
        return record
