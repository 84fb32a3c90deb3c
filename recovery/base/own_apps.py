"""Which installed apps are Bide's, and the faults in a set-up at which Django would stop before any check."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

REQUIRED_PACKAGES = ("bide", "recovery", "engagement", "humantasks")
_IN_DJANGO = ("django.contrib.auth", "django.contrib.contenttypes")
# What each app cannot be loaded without.
_NEEDS = {
    "bide": ("recovery", "engagement", "humantasks"),
    "recovery": _IN_DJANGO,
    "engagement": ("recovery",),
    "humantasks": ("recovery", "engagement", "django.contrib.admin"),
    "sync": ("recovery", "engagement"),
}
_judged: set[tuple[str, ...]] = set()


class OwnAppConfig(AppConfig):
    """The base of Bide's apps. A project may have a `sync` of its own, so a name proves nothing."""

    default = False
    routes: tuple[str, ...] = ()  # modules with `routers`, for /api/v1, and `urlpatterns`, for the root

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        entries = tuple(settings.INSTALLED_APPS)
        if entries not in _judged:
            _judged.add(entries)
            _refuse_hidden_packages()
            _refuse_unloadable(_configs(entries))


def own_apps() -> list[OwnAppConfig]:
    return [config for config in apps.get_app_configs() if isinstance(config, OwnAppConfig)]


def own_labels() -> list[str]:
    return [config.label for config in own_apps()]


def is_in_bide(package: Path) -> bool:
    """Whether a top-level package's folder belongs to a copy of Bide."""
    return (package.parent / "bide" / "_names.py").is_file() and package.is_dir()


@cache
def foreign_origin(package: str) -> str:
    """Where the package of this name comes from, if it is not Bide's. This does not import it."""
    spec = find_spec(package)
    if spec is None:
        return ""
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    return "" if is_in_bide(place) else str(place)


def _refuse_hidden_packages() -> None:
    for package in REQUIRED_PACKAGES:
        if origin := foreign_origin(package):
            raise ImproperlyConfigured(
                f"{origin} hides Bide's package `{package}`. Rename it, or move it into another package."
            )


def _configs(entries: tuple[Any, ...]) -> list[AppConfig]:
    found = []
    for entry in entries:
        with suppress(Exception):  # Django comes to that entry next, and reports it
            found.append(entry if isinstance(entry, AppConfig) else AppConfig.create(entry))
    return found if len(found) == len(entries) else []


def _refuse_unloadable(configs: list[AppConfig]) -> None:
    names = {config.name for config in configs}
    for own in (config for config in configs if isinstance(config, OwnAppConfig)):
        for other in configs:
            if other.label == own.label and other.name != own.name:
                way_out = (
                    'Leave Bide\'s "sync" out of INSTALLED_APPS, or give' if own.name == "sync" else "Give"
                )
                raise ImproperlyConfigured(
                    f"The app {other.name} has the label `{own.label}`, which one of Bide's apps has too. "
                    f"{way_out} yours another `label` in its AppConfig. If it has been migrated, "
                    "see “Names that can clash” in docs/how-to/existing-project.md first."
                )
        if missing := [name for name in _NEEDS[own.name] if name not in names]:
            raise ImproperlyConfigured(
                f"Bide's app `{own.name}` needs {' and '.join(missing)} in INSTALLED_APPS. "
                "Of Bide's apps, only `sync` can be left out."
            )
