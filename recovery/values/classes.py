"""The names under which classes are saved. A name is looked up among loaded classes, and imports nothing."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from recovery.values.scalars import Unkeepable

Name = str | list[Any]  # "module:Class", or a generic model's name followed by those of its arguments


class Classes:
    """The classes that an annotation mentions, their subclasses, and those at the top of a loaded module."""

    def __init__(self, mentioned: Iterable[type]) -> None:
        self._mentioned = list(dict.fromkeys(mentioned))
        # Subclasses as they are now: one that a step defines later would be missing in another process.
        self._known: dict[str, list[type]] = defaultdict(list)
        for cls in self._family():
            self._known[_label(cls)].append(cls)

    def _family(self) -> list[type]:
        family: dict[type, None] = dict.fromkeys(self._mentioned)
        pending = [cls for cls in family if cls.__module__ != "builtins"]
        while pending:
            subclasses: list[type] = type.__subclasses__(pending.pop())
            fresh = [cls for cls in subclasses if cls not in family]
            family.update(dict.fromkeys(fresh))
            pending += fresh
        return list(family)

    def name(self, cls: type) -> Name:
        generic = getattr(cls, "__pydantic_generic_metadata__", {})
        if cls not in self._mentioned and generic.get("origin"):
            return [self.name(part) for part in (generic["origin"], *generic["args"])]
        if not isinstance(cls, type) or self._exactly(_label(cls)) is not cls:
            raise Unkeepable(f"define {getattr(cls, '__name__', cls)} at the top of a module")
        return _label(cls)

    def _exactly(self, label: str) -> type | None:
        known = self._known.get(label, [])
        if len(found := [cls for cls in known if cls in self._mentioned] or known) == 1:
            return found[0]
        module, _, path = label.partition(":")
        holder: Any = sys.modules.get(module)
        for name in path.split("."):
            holder = getattr(holder, "__dict__", {}).get(name)  # a module's __getattr__ may import
        return holder if isinstance(holder, type) else None

    def find(self, name: Name) -> Any:
        if isinstance(name, list):
            origin, *arguments = map(self.find, name)
            return origin[tuple(arguments)]
        if found := self._exactly(name):
            return found
        module, _, path = name.partition(":")
        # A deploy may have moved it, and a script's classes are saved under __main__.
        moved = [cls for cls in self._family() if cls.__qualname__ == path]
        if len(moved) != 1:
            raise ValueError(f"it holds a {path}, which is not loaded: import {module} in the flow's module")
        return moved[0]


def _label(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
