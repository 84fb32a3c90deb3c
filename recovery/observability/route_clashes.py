"""System checks for routes and URL namespaces that both Bide and the project have."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.urls import Resolver404, resolve
from django.utils.regex_helper import normalize

from recovery.base.admin_sites import NAMESPACE, shares_site
from recovery.base.routing import Route, routes
from recovery.base.text import listed

_NAMESPACES = ("inbox", "bide-api", NAMESPACE)


def _is_bides(route: Route) -> bool:
    # On a shared site the dashboard is meant to take the place of the project's first page.
    return route.is_from("bide.urls", "bide.mcp.urls") or (
        route.is_from("bide.admin.urls") and not shares_site()
    )


def _example(route: Route) -> str | None:
    """A path that the route matches."""
    with suppress(re.error, NotImplementedError, ValueError, IndexError):
        form, names = normalize(route.regex)[0]
        for value in ("1", UUID(int=1), "a"):
            if re.match(route.regex, path := form % dict.fromkeys(names, value)):
                return f"/{path}"
    return None


def _hidden(losers: list[Route], winners: list[Route]) -> Iterator[str]:
    views = {id(route.view) for route in winners} - {id(route.view) for route in losers}
    for path in filter(None, map(_example, losers)):
        with suppress(Resolver404):
            if id(resolve(path).func) in views:
                yield path


@register(Tags.urls)
def check_routes(**_: Any) -> list[CheckMessage]:
    own = [route for route in routes() if _is_bides(route)]
    others = [route for route in routes() if not _is_bides(route)]
    # Only routes that begin alike can clash, and resolving all of a large project's would be slow.
    starts = {route.regex[:3] for route in own}
    found: list[CheckMessage] = []
    reachable = [route for route in own if getattr(route.view, "__name__", "") != "no_such_route"]
    # A project is invited to put its own sign-in there.
    if paths := [path for path in _hidden(reachable, others) if not path.endswith("/inbox/login/")]:
        hint = "Include Bide's routes earlier, or under a prefix. Silence this if you meant to replace them."
        found.append(Warning(f"The project's routes hide Bide's {listed(paths)}.", hint=hint, id="bide.W050"))
    if paths := list(_hidden([route for route in others if route.regex[:3] in starts], own)):
        hint = "Include Bide's routes after these, or under a prefix."
        found.append(Warning(f"Bide's routes hide the project's {listed(paths)}.", hint=hint, id="bide.W051"))
    return found


@register(Tags.urls)
def check_namespaces(**_: Any) -> list[CheckMessage]:
    own = [route for route in routes() if _is_bides(route)]
    used = {route.namespace for route in own}
    taken = {
        name
        for route in routes()
        if not _is_bides(route)
        for parent in [parent for parent in route.parents if parent.namespace][:1]
        for name in (parent.namespace, parent.app_name)
    }
    found: list[CheckMessage] = [
        Warning(
            f"The project and Bide both have the URL namespace `{name}`, so links of one of them will fail.",
            hint="Give yours another `app_name` and `namespace`.",
            id="bide.W052",
        )
        for name in _NAMESPACES
        if name in taken and name in used
    ]
    if any(name.endswith(":inbox") for name in used) and "inbox" not in used:
        message = "bide.urls is included under a namespace, so Bide cannot make links to its own pages."
        found.append(Error(message, hint="Include it outside any namespace.", id="bide.E053"))
    return found
