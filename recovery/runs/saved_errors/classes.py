"""Saved references to classes, and how a replay finds those classes among the loaded ones."""

import inspect
import sys
from collections import Counter
from itertools import chain
from types import ModuleType
from typing import Any, NotRequired, TypedDict

_MAX_ALIASES = 10
_MAX_TRAITS = 20
_MAX_SAME_NAME = 100


class Reference(TypedDict):
    """How to find a class. One that its name does not lead to, as if made in a function, has more fields."""

    name: str  # "module:qualified name"
    aliases: NotRequired[list[str]]  # the module-level names that hold it
    traits: NotRequired[dict[str, str]]  # its own constants, which tell it from others of that name


Lineage = list[Reference]  # a class, then its bases


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def short_name(name: str) -> str:
    return name.partition(":")[2].rpartition(".")[2]


def lineages_of(kinds: list[type]) -> list[Lineage]:
    lines = [[base for base in kind.__mro__[:-1] if not is_stand_in(base)] for kind in kinds]
    aliases = _aliases([kind for line in lines for kind in line if _find_by_name(name_of(kind)) is not kind])

    def reference(kind: type) -> Reference:
        if id(kind) not in aliases:
            return {"name": name_of(kind)}
        return {"name": name_of(kind), "aliases": aliases[id(kind)][:_MAX_ALIASES], "traits": _traits(kind)}

    return [list(map(reference, line)) for line in lines]


def _find_by_name(name: str) -> Any:
    """What `module:name` refers to, read statically, since a module's `__getattr__` may import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = inspect.getattr_static(found, part, None)
    return found


def _aliases(kinds: list[type]) -> dict[int, list[str]]:
    """The module-level names that hold each class, by its `id`."""
    found: dict[int, list[str]] = {id(kind): [] for kind in kinds}
    for module_name, module in sys.modules.copy().items() if kinds else ():
        if issubclass(type(module), ModuleType):
            for name, value in object.__getattribute__(module, "__dict__").copy().items():
                if id(value) in found:
                    found[id(value)].append(f"{module_name}:{name}")
    return found


def _traits(kind: type) -> dict[str, str]:
    constants = [
        (name, repr(value)[:100])
        for name, value in [("__name__", kind.__name__), *vars(kind).items()]
        if type(value) in (str, int, bool) and (name == "__name__" or not name.startswith("_"))
    ]
    return dict(constants[:_MAX_TRAITS])


def _find(lineage: Lineage, root: type) -> list[list[type]]:
    """For each reference, the loaded classes that it may mean. Never imports."""
    found: list[list[type]] = []
    for reference in reversed(lineage):
        bases = [root, *(kind for kinds in found for kind in kinds)]
        found.append(_named(reference, root) or _same_name_classes(reference, bases))
    return found[::-1]


def _named(reference: Reference, root: type) -> list[type]:
    held = map(_find_by_name, reference.get("aliases", [reference["name"]]))
    return [kind for kind in held if isinstance(kind, type) and issubclass(kind, root)][:1]


def _same_name_classes(reference: Reference, bases: list[type]) -> list[type]:
    """The loaded classes of this name. A function makes its class anew at each call, and any may be meant."""
    if reference.get("aliases"):
        return []
    subclasses: list[type] = list(chain.from_iterable(map(type.__subclasses__, bases)))
    alike = {
        id(kind): kind
        for kind in subclasses
        if name_of(kind) == reference["name"]
        and not is_stand_in(kind)
        and reference.get("traits") in (None, _traits(kind))
    }
    kinds = list(alike.values())
    # The oldest were made at import and the newest by this pass. Those between mostly await collection.
    del kinds[_MAX_SAME_NAME // 2 : -_MAX_SAME_NAME // 2]
    return kinds


def is_stand_in(kind: type) -> bool:
    """Whether Bide made the class, under the name of one that was saved."""
    return "_bide_stand_in" in vars(kind)


class ClassLookups:
    """The classes that a pass has looked for.

    A flow may load a class only after its error was raised, as `except client.exceptions.NoSuchKey` does.
    That error would miss the clause in a fresh process and match it in a used one, so the pass starts again.
    """

    def __init__(self) -> None:
        self._watched: dict[str, tuple[Lineage, type, list[list[type]]]] = {}
        self._restarts: Counter[str] = Counter()

    def find(self, lineage: Lineage, root: type) -> list[list[type]]:
        """For each reference, the loaded subclasses of `root` that it may mean."""
        found, key = _find(lineage, root), repr(lineage)
        if self._restarts[key] < len(lineage) and not all(_named(reference, root) for reference in lineage):
            self._watched.setdefault(key, (lineage, root, found))
        return found

    def outdated(self) -> bool:
        """Whether a missing class has since loaded. It is bounded, as a flow may make one in each pass."""
        if not self._watched:
            return False
        late = {
            key
            for key, (lineage, root, before) in self._watched.items()
            if any(set(now) - set(then) for now, then in zip(_find(lineage, root), before, strict=True))
        }
        if late:
            self._restarts.update(late)
            self._watched.clear()
        return bool(late)
