"""The project's routes as a flat list, in the order that Django tries them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.urls import URLResolver, get_resolver, get_urlconf


@dataclass(frozen=True)
class Route:
    pattern: Any  # a URLPattern
    parents: tuple[URLResolver, ...]

    @property
    def view(self) -> Any:
        return self.pattern.callback

    @property
    def namespace(self) -> str:
        return ":".join(parent.namespace for parent in self.parents if parent.namespace)

    @property
    def regex(self) -> str:
        parts = (*self.parents, self.pattern)
        return "".join(part.pattern.regex.pattern.removeprefix("^") for part in parts)

    def is_from(self, *modules: str) -> bool:
        """Whether it came through an `include` of one of these modules."""
        return any(getattr(parent.urlconf_module, "__name__", "") in modules for parent in self.parents)


def routes() -> Sequence[Route]:
    return _flattened(get_resolver(get_urlconf())) if getattr(settings, "ROOT_URLCONF", None) else []


@lru_cache(maxsize=8)
def _flattened(root: URLResolver) -> Sequence[Route]:
    return list(flatten(root.url_patterns))


def flatten(patterns: Sequence[Any], parents: tuple[URLResolver, ...] = ()) -> Iterator[Route]:
    for entry in patterns:
        if isinstance(entry, URLResolver):
            yield from flatten(entry.url_patterns, (*parents, entry))
        else:
            yield Route(entry, parents)
