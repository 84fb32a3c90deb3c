"""Middleware. The outermost answers health probes, and adds the content security policy."""

from collections.abc import Callable

from asgiref.sync import async_to_sync, sync_to_async
from django.http import HttpRequest, HttpResponseBase
from servestatic.middleware import ServeStaticMiddleware

from recovery.observability import health

View = Callable[[HttpRequest], HttpResponseBase]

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


def edge(inner: View) -> View:
    return lambda request: _finish(request, _PROBES.get(request.path_info, inner)(request))


def static_files(inner: View, kind: type[ServeStaticMiddleware] = ServeStaticMiddleware) -> View:
    """ServeStatic can only be awaited, so only a request for one of its files goes to the event loop."""
    static = kind(sync_to_async(inner))
    serve: View = async_to_sync(static)

    def answer(request: HttpRequest) -> HttpResponseBase:
        may_be_static = static.autorefresh or request.path_info in static.files
        return serve(request) if may_be_static else inner(request)

    return answer
