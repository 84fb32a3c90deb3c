"""Middleware. The outermost answers health probes, and adds the content security policy."""

from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponseBase
from django.utils.decorators import sync_and_async_middleware

from recovery.observability import health

STRICT = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
# Unfold's Alpine.js evaluates its attributes and writes styles. Inline scripts stay refused.
ADMIN = f"{STRICT}; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'"

# Answered before the host and the scheme are checked: a load balancer asks by address, over plain HTTP.
_PROBES = {"/healthz": health.healthz, "/readyz": health.readyz}


def _finish(request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
    policy = ADMIN if request.path_info.startswith("/admin/") else STRICT
    response.headers.setdefault("Content-Security-Policy", policy)
    if wait := vars(request).get("bide_retry_after"):
        response.status_code, response["Retry-After"] = 429, wait
    return response


@sync_and_async_middleware
def edge(inner: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], HttpResponseBase | Awaitable[Any]]:
    def answer(request: HttpRequest) -> HttpResponseBase:
        return _finish(request, _PROBES.get(request.path_info, inner)(request))

    async def answer_async(request: HttpRequest) -> HttpResponseBase:
        probe = _PROBES.get(request.path_info)
        return _finish(request, await (sync_to_async(probe) if probe else inner)(request))

    return answer_async if iscoroutinefunction(inner) else answer


def one_thread(inner: Callable[[HttpRequest], HttpResponseBase]) -> Callable[[HttpRequest], HttpResponseBase]:
    """Does nothing, but cannot be awaited. Listed last, it makes Django run the others in one thread.

    Otherwise each of them goes to a thread and back twice, which adds a tenth to a short request.
    """
    return inner
