"""Bide's ASGI middleware in one call, for a project whose own routes must stay as they are."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from django.urls import URLResolver, get_resolver

from recovery.api.asgi import App, route_of
from recovery.api.body_limits import BodyLimits
from recovery.api.long_polls import LongPolls


def wrap_asgi(application: App) -> App:
    """Hold Bide's long polls and streams without a thread each, and refuse too large a body unread.

    A request for any other route passes straight through, whatever its size.
    """
    limited = BodyLimits(application)

    async def limited_if_ours(scope: Any, receive: Any, send: Any) -> None:
        route = route_of(scope) if scope["type"] == "http" else None
        await (limited if route and id(route.func) in _own_views() else application)(scope, receive, send)

    return LongPolls(limited_if_ours)


@cache
def _own_views() -> frozenset[int]:
    return frozenset(
        id(view) for name in ("bide.urls", "bide.mcp.urls") for view in _views(get_resolver(name))
    )


def _views(resolver: URLResolver) -> Iterator[object]:
    for pattern in resolver.url_patterns:
        yield from _views(pattern) if isinstance(pattern, URLResolver) else [pattern.callback]
