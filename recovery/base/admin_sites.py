"""Which admin site holds Bide's screens, and the addresses of their pages.

They are on a site of Bide's own, beside the project's. The exception is a project whose admin is drawn by
Unfold and that does not list the app `bide`, such as Bide's own service. There they share `admin.site`.
"""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from django.apps import apps
from django.contrib import admin
from django.db.models import Model
from django.urls import URLResolver, get_resolver, get_urlconf, reverse
from django.utils.module_loading import import_string

from recovery.base.own_apps import own_apps
from recovery.base.routing import routes

NAMESPACE = "bide-admin"
Screen = TypeVar("Screen", bound="admin.ModelAdmin[Any]")


@cache
def shares_site() -> bool:
    themes = (app for app in apps.get_app_configs() if Path(app.path, "templates/admin/base.html").exists())
    # A base that only extends the next one leaves the theme to it.
    libraries = (app.name for app in themes if app.name == "unfold" or not _extends_its_namesake(app.path))
    return not apps.is_installed("bide") and next(libraries, "") == "unfold"


def _extends_its_namesake(app: str) -> bool:
    source = Path(app, "templates/admin/base.html").read_text(errors="replace").replace("'", '"')
    return any(f'extends "{base}' in source for base in ("admin/base.html", "unfold/"))


def bide_site() -> admin.AdminSite:
    # By name, as Django finds its default site: the class lives in a higher layer.
    site: admin.AdminSite = (
        admin.site if shares_site() else import_string("recovery.admin_site.site.own_site")()
    )
    return site


def register(model: type[Model]) -> Callable[[type[Screen]], type[Screen]]:
    """As `admin.register`, on the site that holds Bide's screens."""
    return admin.register(model, site=bide_site())


@cache
def load_screens() -> None:
    """Django does this too, unless the project has turned its discovery off."""
    for app in own_apps():
        import_module(f"{app.name}.admin")


def site_of(model: type[Model]) -> admin.AdminSite:
    """Bide's site if it has a screen for the model. Users and groups are on the project's."""
    load_screens()
    if shares_site() or bide_site().is_registered(model):
        return bide_site()
    return found[0] if (found := projects_site()) else admin.site


def projects_site() -> tuple[admin.AdminSite, str] | None:
    """The project's routed site that `admin:` means, and its namespace."""
    return _projects_site(get_resolver(get_urlconf()))


@lru_cache(maxsize=8)
def _projects_site(resolver: URLResolver) -> tuple[admin.AdminSite, str] | None:
    sites = {
        route.namespace: route.view.admin_site
        for route in routes()
        if hasattr(route.view, "admin_site") and route.view.admin_site.name != NAMESPACE
    }
    name = "admin" if "admin" in sites else next(reversed(sites), None)
    return None if name is None else (sites[name], name)


def admin_url(name: str, *args: Any) -> str:
    """The path of a page of Bide's admin, by its name without a namespace."""
    return reverse(f"{'admin' if shares_site() else NAMESPACE}:{name}", args=args)


def model_url(model: type[Model], page: str, *args: Any, query: Mapping[str, Any] | None = None) -> str:
    """The path of one of a model's pages, such as "changelist" or "change", on whichever site has it."""
    name = f"{model._meta.app_label}_{model._meta.model_name}_{page}"
    path = admin_url(name, *args) if site_of(model) is bide_site() else reverse(f"admin:{name}", args=args)
    return f"{path}?{urlencode(query)}" if query else path
