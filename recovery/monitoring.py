"""The page /metrics, and the core's own figures on it."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from recovery.access import caller_for_key, workspaces
from recovery.api.base import problem
from recovery.deadlines import queues
from recovery.metrics import Counter, Everything, Gauge, Readings
from recovery.models import Queue, RecoveryAction, Role, Run
from recovery.models.actions import ActionState
from recovery.models.runs import FINISHED, Closure, Status

_LIVE = [status for status in Status if status not in FINISHED]

# The hot transitions raise these two in their own statements.
Counter("bide_segments", "Compute segments closed.", closure=Closure.values)
Counter(
    "bide_deadlines_fired",
    "Deadlines fired, by how late they were.",
    queue=Queue.values,
    late=["under_25ms", "under_250ms", "under_5s", "under_1m", "over_1m"],
)


def _live_runs() -> Readings:
    rows = Run.objects.filter(status__in=_LIVE).values_list("status").annotate(Count("id"))
    return {(status,): count for status, count in rows}


Gauge("bide_runs", "Unfinished runs.", _live_runs, status=_LIVE)
Gauge(
    "bide_recovery_actions_open",
    "Recovery actions that wait for an operator.",
    lambda: {(): RecoveryAction.objects.filter(state=ActionState.OPEN).count()},
)
Gauge(
    "bide_queue_unanswered_seconds",
    "How long the oldest neglected deadline of a queue has been neglected.",
    lambda: {(queue.name,): queue.unanswered_for.total_seconds() for queue in queues.health()},
    queue=Queue.values,
)


def metrics(request: HttpRequest) -> HttpResponse:
    """The figures are totals of every workspace, for any admin."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    caller = caller_for_key(secret.strip()) if scheme.lower() == "bearer" else None
    if caller is None and (scheme or not request.user.is_authenticated):
        return problem(401, "unauthorized", "Send an admin's key as `Authorization: Bearer KEY`.")
    if not (caller.role == Role.ADMIN if caller else workspaces(request.user, Role.ADMIN)):
        return problem(403, "forbidden", "This needs the admin role.")
    registry = CollectorRegistry()
    registry.register(Everything())
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)
