"""Requeuing or blocking a run whose lease has lapsed, or whose worker's code cannot replay it."""

import random
from datetime import timedelta
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.this_worker import this_worker
from recovery.base.transactions import transition
from recovery.claims.claim import Claims
from recovery.deadlines.arm import NewDeadline
from recovery.errors import storable
from recovery.models import LATEST_FIRST, Closure, Run, Status
from recovery.runs import queries
from recovery.runs.blocks import CODE_MISMATCH, CRASH_LOOP, WORKER_ERROR, block_run
from recovery.runs.halts import CodeMismatch, WorkerError
from recovery.runs.history import Lease
from recovery.runs.tracebacks import print_traceback
from recovery.runs.under_way import named, under_way

MAX_CRASHES = 3  # of a process that ran nothing else
MAX_LOST_WORKERS = 10  # whole workers, of which any run or none may be the cause


def _lease_lapsed(run: Run, lease_id: UUID) -> None:
    crashes = _crashes(run)
    # Without workers, as under `bide.testing`, every run is alone.
    if crashes >= (MAX_LOST_WORKERS if this_worker.is_real else MAX_CRASHES):
        _block(run, lease_id, f"Its worker died {crashes} times in a row while it ran this run.")
    else:
        # Suspects that die together again are spread out, since one of them takes down the whole machine.
        _requeue(run, lease_id, crashes, random.uniform(0, 2 ** (crashes - 1)) if crashes > 1 else 0)


@transition
def died_alone(lease: Lease, how: str) -> None:
    """Blame a suspect for the death of the process that ran it and nothing else."""
    run = queries.lock_run(lease.run_id)
    if run is None or run.attempt_id != lease.id:
        return
    if (crashes := _crashes(run)) >= MAX_CRASHES:
        reason = f"Its worker died {crashes} times in a row, the last time running nothing else ({how})."
        _block(run, lease.id, reason)
    else:
        _requeue(run, lease.id, crashes, 0)


def _crashes(run: Run) -> int:
    """How many times in a row the run has crashed with no call recorded between, this time included."""
    progress = run.calls.filter(Q(settled_at__gte=run.claimed_at) | Q(created_at__gte=run.claimed_at))
    return 1 if progress.exists() else run.crashes + 1


def _block(run: Run, lease_id: UUID, reason: str) -> None:
    if attempts := under_way(run):
        reason += f" It was in {named(attempts)}."
    elif last := run.calls.defer("result").order_by(*LATEST_FIRST).first():
        reason += f" No step was under way, and its last call was {last}."
    queries.release_run(run.id, lease_id, Status.BLOCKED, Closure.WORKER_CRASH, at=run.heartbeat_at)
    Run.objects.filter(id=run.id).update(crashes=1)  # so that a retry is a suspect too
    block_run(run, CRASH_LOOP, reason)


def _requeue(run: Run, lease_id: UUID, crashes: int, seconds: float) -> None:
    wake = NewDeadline.of(queries.WAKE, timezone.now() + timedelta(seconds=seconds) if seconds else None)
    queries.release_run(run.id, lease_id, Status.QUEUED, Closure.WORKER_CRASH, at=run.heartbeat_at, then=wake)
    Run.objects.filter(id=run.id).update(crashes=crashes, misfit_since=run.misfit_since)


LEASES = Claims(Run, "run.lease", _lease_lapsed, lock=queries.lock_run)


def hand_back_mismatch(lease: Lease, halt: CodeMismatch) -> None:
    """Requeue the run until the deploy grace ends, then block it. Another worker may have the code or key."""
    if _hand_back(lease, halt):
        print_traceback(f"The run {lease.run_id} of {lease.flow} cannot go on with this worker:", str(halt))


@transition
def _hand_back(lease: Lease, halt: CodeMismatch) -> bool:
    """Requeue or block the run. True if the reason is not the one for which it was last handed back."""
    run, now, reason = queries.lock_run(lease.run_id), timezone.now(), str(halt)
    if run is None or run.attempt_id != lease.id:
        return False
    is_new = run.misfit_since is None or run.stop_reason != storable(reason)
    since, grace = run.misfit_since or now, conf().deploy_grace
    if now - since >= grace:
        queries.release_run(run.id, lease.id, Status.BLOCKED, Closure.BLOCKED)
        block_run(run, WORKER_ERROR if isinstance(halt, WorkerError) else CODE_MISMATCH, reason)
        return is_new
    again = min(now + max(now - since, timedelta(seconds=1)), since + grace)
    wake = NewDeadline.of(queries.WAKE, again)
    queries.release_run(run.id, lease.id, Status.QUEUED, Closure.WAITING_TIMER, then=wake)
    Run.objects.filter(id=run.id).update(misfit_since=since, stop_reason=storable(reason))
    return is_new
