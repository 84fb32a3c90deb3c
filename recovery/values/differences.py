"""The strict comparison of a value with what was read back: equal, and of the same type all the way down."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from recovery.values.parts import SCALARS, SECRETS, SETTING, UNSET, Key, Parts, is_record, parts
from recovery.values.scalars import Unkeepable, exact_form, has_foreign_zone
from recovery.values.sets import in_order, kind


@dataclass(frozen=True)
class Difference:
    """A change by its types and place, never its contents. A `slight` one leaves an equivalent value."""

    path: tuple[Key, ...]
    cause: str
    slight: bool = False

    def place(self, field: str) -> str:
        return ".".join(str(key)[:100] for key in (field, *self.path) if key is not None)


def ordered_parts(value: Any) -> Parts | None:
    return parts(in_order(value) if isinstance(value, set | frozenset) else value)


def same(value: Any, back: Any) -> bool:
    if type(value) in (str, int):
        return type(back) is type(value) and bool(value == back)
    return next(differences(value, back), None) is None


def is_equivalent(value: Any, back: Any) -> bool:
    """Whether they differ only slightly, or in which of a model's fields count as set."""
    return all(one.slight or one.path[-1:] == (UNSET,) for one in differences(value, back))


def differences(value: Any, back: Any) -> Iterator[Difference]:
    return _differences(value, back, (), {}, private=False)


def _differences(
    value: Any, back: Any, path: tuple[Key, ...], within: dict[int, Any], *, private: bool
) -> Iterator[Difference]:
    if value is back:
        return
    if id(value) in within:
        if within[id(value)] is not back:
            yield Difference(path, "it refers to what holds it, and comes back as a copy of that", True)
        return
    ours = ordered_parts(value)
    if ours is None:
        yield from _leaf_differences(value, back, path, private=private)
        return
    theirs = ordered_parts(back)
    if theirs is None or kind(value) is not kind(back):
        yield Difference(path, _other_type(value, back))
        return
    record = is_record(value)
    if ours.keys() != theirs.keys() or (not record and list(ours) != list(theirs)):
        yield Difference(path, f"this {kind(value).__name__} comes back with other contents")
        return
    within = {**within, id(value): back}
    for key, item in ours.items():
        other = theirs[key]
        if type(item) in (str, int) and type(item) is type(other) and item == other:
            continue
        if key is SETTING and isinstance(value, defaultdict):
            yield from _factory_differences(item, other, path)
            continue
        hidden = private or (record and _is_private(value, str(key)))
        place = path if isinstance(value, SECRETS) else (*path, key)  # a key in a secret is secret too
        for found in _differences(item, other, place, within, private=hidden):
            yield Difference(place, found.cause, found.slight) if place is path else found


def _factory_differences(factory: Any, back: Any, path: tuple[Key, ...]) -> Iterator[Difference]:
    if factory is not back:
        stateless = isinstance(factory, FunctionType) and not factory.__closure__  # so it is safe to call
        alike = stateless and callable(back) and same(factory(), back())
        yield Difference(path, "this defaultdict comes back with another factory", slight=alike)


def _is_private(record: Any, name: str) -> bool:
    """Whether the class makes the attribute for itself, as it would a lock or a client."""
    fields = getattr(record, "__dataclass_fields__", None)
    return name.startswith("_") or (fields is not None and not (name in fields and fields[name].init))


def _leaf_differences(value: Any, back: Any, path: tuple[Key, ...], *, private: bool) -> Iterator[Difference]:
    try:
        form = exact_form(value)
        equal = form == exact_form(back) if form else _equal_objects(value, back)
    except Unkeepable as cause:
        yield Difference(path, str(cause))
        return
    if not equal:
        remade = private and not form and (type(value) is type(back) or (callable(value) and callable(back)))
        changed = f"this {type(value).__name__} cannot be saved as it is"
        cause_text = changed if type(value) is type(back) else _other_type(value, back)
        yield Difference(path, cause_text, slight=remade and _has_no_equality(value))
    elif form and type(value) is not type(back):
        yield Difference(path, _other_type(value, back), slight=True)
    elif has_foreign_zone(value) and type(value.tzinfo) is not type(back.tzinfo):
        yield Difference(path, "its time zone comes back as one of the standard library's", slight=True)


def _is_equal_only_to_itself(value: Any) -> bool:
    return not any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1])


def _has_no_equality(value: Any) -> bool:
    return type(value) not in SCALARS and (callable(value) or _is_equal_only_to_itself(value))


def _equal_objects(value: Any, back: Any) -> bool:
    if isinstance(value, Iterator):  # comparing would use it up
        return isinstance(back, Iterator)
    if type(value) is not type(back):
        return False
    with suppress(Exception):  # it is the user's class, and may raise anything
        if _is_equal_only_to_itself(value):
            state = value.__getstate__()
            return state is not None and bool(state == back.__getstate__())
        equal = value == back
        return bool(equal.all() if hasattr(equal, "all") else equal)  # an array answers for each item
    return False


def _other_type(value: Any, back: Any) -> str:
    return f"this {kind(value).__name__} comes back as {kind(back).__name__}"
