"""Requeuing or blocking a run whose lease has lapsed, or whose worker's code cannot replay it."""

import random
from datetime import timedelta
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.transactions import transition
from recovery.claims.claim import Claims
from recovery.deadlines.arm import NewDeadline
from recovery.errors import storable
from recovery.models import Closure, Run, Status
from recovery.runs import queries
from recovery.runs.blocks import CODE_MISMATCH, CRASH_LOOP, WORKER_ERROR, block_run
from recovery.runs.halts import CodeMismatch, WorkerError
from recovery.runs.history import Lease

MAX_CRASHES = 3


def _lease_lapsed(run: Run, lease_id: UUID) -> None:
    progress = run.calls.filter(Q(settled_at__gte=run.claimed_at) | Q(created_at__gte=run.claimed_at))
    crashes = 1 if progress.exists() else run.crashes + 1
    if crashes >= MAX_CRASHES:
        queries.release_run(run.id, lease_id, Status.BLOCKED, Closure.WORKER_CRASH, at=run.heartbeat_at)
        block_run(run, CRASH_LOOP, f"Its worker died {crashes} times running while it ran this run.")
        return
    # Runs that died together are spread out, so that the one at fault stops taking the others with it.
    at = timezone.now() + timedelta(seconds=random.uniform(0, 3)) if crashes > 1 else None
    wake = NewDeadline.of(queries.WAKE, at)
    queries.release_run(run.id, lease_id, Status.QUEUED, Closure.WORKER_CRASH, at=run.heartbeat_at, then=wake)
    Run.objects.filter(id=run.id).update(crashes=crashes, misfit_since=run.misfit_since)


LEASES = Claims(Run, "run.lease", _lease_lapsed, lock=queries.lock_run)


@transition
def hand_back_mismatch(lease: Lease, halt: CodeMismatch) -> None:
    """Requeue the run until the deploy grace ends, then block it. Another worker may have the code or key."""
    run, now, reason = queries.lock_run(lease.run_id), timezone.now(), str(halt)
    if run is None or run.attempt_id != lease.id:
        return
    since, grace = run.misfit_since or now, conf().deploy_grace
    if now - since >= grace:
        queries.release_run(run.id, lease.id, Status.BLOCKED, Closure.BLOCKED)
        block_run(run, WORKER_ERROR if isinstance(halt, WorkerError) else CODE_MISMATCH, reason)
        return
    again = min(now + max(now - since, timedelta(seconds=1)), since + grace)
    wake = NewDeadline.of(queries.WAKE, again)
    queries.release_run(run.id, lease.id, Status.QUEUED, Closure.WAITING_TIMER, then=wake)
    Run.objects.filter(id=run.id).update(misfit_since=since, stop_reason=storable(reason))
