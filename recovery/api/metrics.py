"""The page /metrics, in Prometheus's format."""

from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from recovery.api.problems import problem
from recovery.auth.access import caller_for_key, workspaces
from recovery.base.metrics import MetricsCollector
from recovery.models import Role


def metrics(request: HttpRequest) -> HttpResponse:
    """Serve the metrics to any admin. They are totals over every workspace."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    caller = caller_for_key(secret.strip()) if scheme.lower() == "bearer" else None
    if caller is None and (scheme or not request.user.is_authenticated):
        return problem(401, "unauthorized", "Send an admin's key as `Authorization: Bearer KEY`.")
    if not (caller.role == Role.ADMIN if caller else workspaces(request.user, Role.ADMIN)):
        return problem(403, "forbidden", "This needs the admin role.")
    registry = CollectorRegistry()
    registry.register(MetricsCollector())
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)
