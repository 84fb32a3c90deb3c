"""Passes one Django request to the MCP SDK, which speaks only ASGI."""

import asyncio
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from mcp.server.transport_security import TransportSecuritySettings

from bide.mcp.server import PATH, make_server, serve
from recovery.api.problems import problem

_server = cache(make_server)
# Django judges the host, since the SDK does not know its patterns, such as ".example.com".
_UNCHECKED = TransportSecuritySettings(enable_dns_rebinding_protection=False)


def answer(request: HttpRequest) -> HttpResponse:
    host, origin = request.get_host(), request.headers.get("Origin")
    if origin and origin not in settings.CSRF_TRUSTED_ORIGINS and origin.partition("://")[2] != host:
        return problem(403, "forbidden", "This origin is not in CSRF_TRUSTED_ORIGINS.")
    headers = [
        (name.lower().encode("latin-1"), value.encode("latin-1", "replace"))
        for name, value in request.headers.items()
    ]
    scope = {"type": "http", "method": "POST", "path": PATH, "query_string": b"", "headers": headers}
    return async_to_sync(_exchange)(scope, request.body)


async def _exchange(scope: dict[str, Any], body: bytes) -> HttpResponse:
    response = HttpResponse()
    incoming: asyncio.Queue[Any] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    def is_stream() -> bool:
        return response["Content-Type"].startswith("text/event-stream")

    async def send(message: Any) -> None:
        if message["type"] == "http.response.body":
            return response.write(message.get("body", b""))
        response.status_code = message["status"]
        for name, value in message["headers"]:
            response[name.decode("latin-1")] = value.decode("latin-1")
        if is_stream():  # a subscription, which would hold this thread for good
            incoming.put_nowait({"type": "http.disconnect"})

    # The SDK's application lives in one event loop, and under WSGI each request has its own.
    app = serve(_server(), _UNCHECKED)
    async with app.router.lifespan_context(app):
        await app(scope, incoming.get, send)
    return problem(405, "method_not_allowed", "This server has no streams.") if is_stream() else response
