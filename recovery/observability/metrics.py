"""The core's counters and gauges, and a log line for each run that stops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import structlog
from django.db import transaction
from django.dispatch import receiver

from recovery.base.metrics import Counter, Gauge, Readings, count_by
from recovery.deadlines import queues
from recovery.models import (
    UNFINISHED,
    ActionState,
    Closure,
    Deadline,
    Queue,
    RecoveryAction,
    Run,
    Status,
    Workspace,
)
from recovery.runs.lifecycle import run_stopped

log = structlog.get_logger(__name__)

# The hot transitions raise these two in their own statements.
Counter("bide_segments", "Compute segments closed.", closure=Closure.values)
FIRED = Counter(
    "bide_deadlines_fired",
    "Deadlines fired, by how late they were.",
    queue=Queue.values,
    late=["under_25ms", "under_250ms", "under_5s", "under_1m", "over_1m"],
)


def _unfinished_runs() -> Readings:
    # The index begins with the workspace, so they are all named.
    return count_by(Run.objects.filter(workspace__in=Workspace.names(), status__in=UNFINISHED), "status")


Gauge("bide_runs", "Unfinished runs.", _unfinished_runs, status=UNFINISHED)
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


def _queue_gauge(
    name: str,
    description: str,
    read: Callable[[queues.QueueHealth], float],
    combine: Callable[[list[float]], float] = max,
) -> None:
    """Named queues share the label `other`. It shows the worst of them, so a healthy one hides none."""

    def readings(health: list[queues.QueueHealth]) -> Readings:
        found: dict[tuple[str, ...], list[float]] = {}
        for queue in health:
            found.setdefault(gauge.closed([queue.name]), []).append(read(queue))
        return {labels: combine(values) for labels, values in found.items()}

    gauge = Gauge(name, description, queues.health, readings, queue=Queue.values)


_queue_gauge("bide_queue_workers", "Workers that serve a queue.", lambda queue: queue.workers, min)
_queue_gauge("bide_queue_paused", "1 while a queue is paused.", lambda queue: int(bool(queue.pause)))
_queue_gauge("bide_queue_due", "Deadlines that are due and have not fired.", lambda queue: queue.due, sum)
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
    """Log that a run has stopped. Its reason may quote a payload, so that is left out."""
    write = log.info if run.status == Status.CANCELLED else log.warning
    about = {"run": str(run.id), "flow": run.flow, "workspace": run.workspace_id}
    transaction.on_commit(partial(write, f"run {run.status}", **about))
