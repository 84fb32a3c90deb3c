"""Keys that pydantic leaves out when it converts a dict to a TypedDict, a model or a dataclass."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import RootModel

from recovery.values.differences import Difference
from recovery.values.parts import EXTRA, SCALARS, Key, is_record, parts

Names = Mapping[str, set[str]]  # each field's name, and the keys that its aliases read


def dropped_keys(given: Any, made: Any, names: Names, path: tuple[Key, ...] = ()) -> Iterator[Difference]:
    """The keys that `given` has and `made` lacks. Each is a slight difference, so the input is accepted."""
    if isinstance(made, RootModel):
        made = made.root
    if given is made or type(given) in SCALARS:
        return
    if isinstance(given, list | tuple | deque) and isinstance(made, list | tuple | deque):
        for index, pair in enumerate(zip(given, made, strict=False)):
            yield from dropped_keys(*pair, names, (*path, index))
    elif isinstance(given, Mapping) and (isinstance(made, Mapping) or is_record(made)):
        kept = _by_given_key(given, made, names)
        for key, item in given.items():
            if key in kept:
                yield from dropped_keys(item, kept[key], names, (*path, str(key)))
            else:
                yield Difference((*path, str(key)), "its annotation has no place for this key", slight=True)


def _by_given_key(given: Mapping[Any, Any], made: Any, names: Names) -> dict[Any, Any]:
    held: dict[Any, Any] = dict(made) if isinstance(made, Mapping) else parts(made) or {}
    if is_record(made):
        held = held.get(EXTRA, {}) | held
    elif len(held) == len(given) and held.keys() != given.keys() and not held.keys() <= names.keys():
        return dict(zip(given, held.values(), strict=True))  # a dict whose keys were converted
    return {alias: item for name, item in held.items() for alias in names.get(name, ())} | held
