"""What monitoring is told: the page /metrics, the core's figures on it, and a log line for each stop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import structlog
from django.db import transaction
from django.db.models import Count
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from recovery.access import caller_for_key, workspaces
from recovery.api.base import problem
from recovery.deadlines import queues
from recovery.metrics import Counter, Everything, Gauge, Readings
from recovery.models import Deadline, Queue, RecoveryAction, Role, Run, Workspace
from recovery.models.actions import ActionState
from recovery.models.runs import FINISHED, Closure, Status
from recovery.runs.endings import run_stopped

log = structlog.get_logger(__name__)

_LIVE = [status for status in Status if status not in FINISHED]

# The hot transitions raise these two in their own statements.
Counter("bide_segments", "Compute segments closed.", closure=Closure.values)
FIRED = Counter(
    "bide_deadlines_fired",
    "Deadlines fired, by how late they were.",
    queue=Queue.values,
    late=["under_25ms", "under_250ms", "under_5s", "under_1m", "over_1m"],
)


def _live_runs() -> Readings:
    # The index begins with the workspace, so they are all named.
    live = Run.objects.filter(workspace__in=Workspace.names(), status__in=_LIVE)
    rows = live.values_list("status").annotate(Count("id"))
    return {(status,): count for status, count in rows}


Gauge("bide_runs", "Unfinished runs.", _live_runs, status=_LIVE)
Gauge(
    "bide_recovery_actions_open",
    "Recovery actions that wait for an operator.",
    lambda: {(): RecoveryAction.objects.filter(state=ActionState.OPEN).count()},
)
Gauge(
    "bide_deadlines_failing",
    "Deadlines that have failed to fire and are being retried.",
    lambda: {(): Deadline.objects.filter(failures__gt=0).count()},
)


def _queue_gauge(name: str, description: str, read: Callable[[queues.QueueHealth], float]) -> None:
    Gauge(name, description, lambda: {(q.name,): read(q) for q in queues.health()}, queue=Queue.values)


_queue_gauge("bide_queue_workers", "Workers that serve a queue.", lambda queue: queue.workers)
_queue_gauge("bide_queue_paused", "1 while a queue is paused.", lambda queue: int(bool(queue.pause)))
_queue_gauge("bide_queue_due", "Deadlines that are due and have not fired.", lambda queue: queue.due)
_queue_gauge(
    "bide_queue_late_seconds",
    "How long ago the oldest of a queue's due deadlines was due.",
    lambda queue: queue.late_by.total_seconds(),
)
_queue_gauge(
    "bide_queue_unanswered_seconds",
    "How long the oldest neglected deadline of a queue has been neglected.",
    lambda queue: queue.unanswered_for.total_seconds(),
)


@receiver(run_stopped)
def _log_stop(run: Run, **_: Any) -> None:
    """Its reason may quote a payload, so that is left out."""
    write = log.info if run.status == Status.CANCELLED else log.warning
    about = {"run": str(run.id), "flow": run.flow, "workspace": run.workspace_id}
    transaction.on_commit(partial(write, f"run {run.status}", **about))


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
