"""What the ASGI middleware shares. It runs before Django, so it has a scope and no request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.urls import Resolver404, ResolverMatch, resolve

App = Callable[[Any, Any, Any], Awaitable[None]]


def empty_body() -> Callable[[], Awaitable[Any]]:
    """ASGI's `receive` for a request that has no body, and whose client never hangs up."""
    messages: asyncio.Queue[Any] = asyncio.Queue()
    messages.put_nowait({"type": "http.request"})
    return messages.get


def route_of(scope: Any) -> ResolverMatch | None:
    """The route that Django will choose for this request. The setting comes before the server's root path."""
    root = settings.FORCE_SCRIPT_NAME or scope.get("root_path") or ""
    try:
        return resolve(scope["path"].removeprefix(root))
    except Resolver404:
        return None


def api_route_name(scope: Any) -> str | None:
    route = route_of(scope)
    return route.url_name if route and "bide-api" in route.namespaces else None
