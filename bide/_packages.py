"""Whether the packages that Bide imports by name are its own. This imports none of them."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any


def foreign_origin(package: str) -> str:
    """As in `recovery.base.own_apps`, which cannot be imported if `recovery` is the one that is hidden."""
    spec = find_spec(package)
    if spec is None:
        return ""
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    return "" if place.is_dir() and (place.parent / "bide" / "_names.py").is_file() else str(place)


def refuse_hidden_packages() -> None:
    for package in ("recovery", "engagement", "humantasks"):
        if origin := foreign_origin(package):
            raise ImportError(
                f"{origin} hides Bide's package `{package}`. Rename it, or move it into another package."
            )


def lacks_sync(module: str) -> bool:
    """Whether this module of Bide's `sync` cannot be imported. Only its `flows` needs the app installed."""
    from django.apps import apps

    is_left_out = module.endswith("flows") and apps.models_ready and not apps.is_installed("sync")
    return is_left_out or bool(foreign_origin("sync"))


def needs_sync(name: str) -> Any:
    """A stand-in for an export of `sync`. It can be imported and named in an annotation, but not called."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        from recovery.errors import Misuse

        origin = foreign_origin("sync")
        way_out = f"{origin} hides it, so rename that and add" if origin else "Add"
        raise Misuse(f'bide.{name} needs Bide\'s app `sync`. {way_out} "sync" to INSTALLED_APPS.')

    return type(name, (), {"__new__": refuse, "aio": staticmethod(refuse)})
