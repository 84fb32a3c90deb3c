"""Sets that iterate in the same order in every process. Python's own order follows PYTHONHASHSEED."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

from recovery.values.parts import UNSET, is_record, parts, replaced
from recovery.values.scalars import Unkeepable, exact_form


def in_order(items: Iterable[Any]) -> list[Any]:
    """Text in its usual order, then everything else by what it holds."""
    return sorted(items, key=lambda item: (0, item) if isinstance(item, str) else (1, _spelled(item)))


def _spelled(value: Any) -> str:
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_spelled, value)))
    if (held := parts(value)) is not None:
        return f"{type(value).__name__}({','.join(map(_spelled, held.values()))})"
    try:
        return repr(exact_form(value) or value)
    except Unkeepable:
        return str(value)


class _Sorted:
    __slots__ = ()
    base: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(self.base.__iter__(self)))

    def __repr__(self) -> str:
        if not self.base.__len__(self):
            return f"{self.base.__name__}()"
        items = f"{{{', '.join(map(repr, self))}}}"
        return items if self.base is set else f"frozenset({items})"

    def __init_subclass__(cls) -> None:
        """Wrap the set operations, which would return the built-in type, whose order varies."""
        named = ("copy", "union", "intersection", "difference", "symmetric_difference")
        operators = [f"__{side}{name}__" for name in ("or", "and", "sub", "xor") for side in ("", "r")]
        for name in (*named, *operators):
            setattr(cls, name, _sorting(getattr(cls.base, name)))


def _sorting(operation: Callable[..., Any]) -> Callable[..., Any]:
    def operate(self: Any, *others: Any) -> Any:
        made = operation(self, *others)
        return made if made is NotImplemented else _as_sorted(made)

    return operate


class SortedSet(_Sorted, set[Any]):
    __slots__ = ("_next",)
    base = set
    _next: list[Any]

    def pop(self) -> Any:
        """Pop in sorted order. Items added meanwhile come last, so that emptying a set sorts it only once."""
        while self:
            if not getattr(self, "_next", None):
                self._next = list(self)[::-1]
            if (item := self._next.pop()) in self:
                self.remove(item)
                return item
        raise KeyError("pop from an empty set")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class SortedFrozenSet(_Sorted, frozenset[Any]):
    __slots__ = ()
    base = frozenset


def _as_sorted(items: set[Any] | frozenset[Any]) -> Any:
    return SortedSet(items) if isinstance(items, set) else SortedFrozenSet(items)


def kind(value: Any) -> type:
    """A value's type, with a sorted set counted as the built-in one."""
    cls: type = value.base if isinstance(value, _Sorted) else type(value)
    return cls


def _has_fixed_hash(item: Any) -> bool:
    if isinstance(item, tuple | frozenset):
        return all(map(_has_fixed_hash, item))
    if isinstance(item, datetime):
        return item.utcoffset() is not None
    if is_record(item):  # one that is equal by its fields is hashed by them
        held = [part for name, part in (parts(item) or {}).items() if name != UNSET]
        return hash(item) == hash(tuple(held)) and all(map(_has_fixed_hash, held))
    return isinstance(item, int | float | Decimal | Fraction | UUID | timedelta) and item == item


def with_sorted_sets(value: Any) -> Any:
    """The value with sorted sets. Sets of numbers stay: their order is stable, and 0.1 recorded it."""

    def sort(item: Any) -> Any:
        if type(item) in (set, frozenset) and not (item and all(map(_has_fixed_hash, item))):
            return _as_sorted(item)
        return item

    return replaced(value, sort)
