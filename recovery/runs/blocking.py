"""A run that cannot go on by itself: it keeps killing its worker, or no longer fits its code."""

import random
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.dispatch import receiver
from django.utils import timezone

from recovery import hints
from recovery.actions import REVIEWS, Review, add_evidence
from recovery.claims import Claims
from recovery.conf import conf
from recovery.deadlines.arming import Plan
from recovery.errors import storable
from recovery.models import RecoveryAction, Run
from recovery.models.actions import ActionState
from recovery.models.runs import FINISHED, Closure, Status
from recovery.runs import hot
from recovery.runs.endings import end_run, run_stopped
from recovery.runs.halts import Diverged, Misfit, Trouble
from recovery.runs.hot import Lease
from recovery.transactions import transition

MAX_CRASHES = 3


def announce_block(run_id: UUID, reason: str) -> None:
    Run.objects.filter(id=run_id).update(stop_reason=storable(reason))
    run_stopped.send(Run, run=Run.objects.get(id=run_id))
    hints.announce(run_id)


def unblock(run_id: UUID) -> None:
    """Let it replay, unless a question about the run as a whole is still open."""
    hot.wake_run(run_id, unblock=not _open_reviews(run_id).exists())


def _open_reviews(run_id: UUID) -> QuerySet[RecoveryAction]:
    kinds = [review.kind for review in RUN_REVIEWS]
    return RecoveryAction.objects.filter(run_id=run_id, state=ActionState.OPEN, kind__in=kinds)


def retry_or_fail(action: RecoveryAction, resolution: str, result: Any) -> None:
    run = Run.objects.get(id=str(action.run_id))
    if resolution == "fail":
        end_run(run, Status.FAILED, f"{action.resolved_by} failed it. {action.reason}")
    else:
        unblock(run.id)


FAIL = {"fail": "Fail the run."}
CRASH_LOOP = Review("crash_loop", {"retry": "The cause is fixed. Run it again.", **FAIL}, retry_or_fail)
MISFIT = Review("code_mismatch", {"retry": "Code that fits is deployed. Replay it.", **FAIL}, retry_or_fail)
TROUBLE = Review("worker_error", {"retry": "The cause is fixed. Replay it.", **FAIL}, retry_or_fail)
RUN_REVIEWS = [CRASH_LOOP, MISFIT, TROUBLE]  # these hold the whole run, and end with it


@receiver(run_stopped)
def _close_questions(run: Run, **_: Any) -> None:
    for action in _open_reviews(run.id) if run.status in FINISHED else ():
        REVIEWS[action.kind].close(action.subject, run.status)


def _block(run: Run, review: Review, reason: str) -> None:
    facts = {"worker": run.worker, "code_version": run.code_version, "revision": run.revision}
    add_evidence(run.id, review.kind, facts, workspace=run.workspace_id)
    review.open(run.id, reason, workspace=run.workspace_id, run_id=run.id)
    announce_block(run.id, reason)


@transition
def block_diverged(lease: Lease, halt: Diverged) -> None:
    """At once: another worker would diverge too."""
    if hot.release_run(lease.run_id, lease.claim.attempt_id, Status.BLOCKED, Closure.BLOCKED) == "saved":
        review, place = halt.review, lease.workspace
        add_evidence(halt.subject, review.kind, halt.evidence, workspace=place)
        review.open(halt.subject, str(halt), workspace=place, run_id=lease.run_id, only=halt.resolutions)
        announce_block(lease.run_id, str(halt))


def _lease_lapsed(run: Run, lease_id: UUID) -> None:
    progress = run.calls.filter(Q(settled_at__gte=run.claimed_at) | Q(created_at__gte=run.claimed_at))
    crashes = 1 if progress.exists() else run.crashes + 1
    if crashes >= MAX_CRASHES:
        hot.release_run(run.id, lease_id, Status.BLOCKED, Closure.WORKER_CRASH, at=run.heartbeat_at)
        _block(run, CRASH_LOOP, f"Its worker died {crashes} times running while it ran this run.")
        return
    # Runs that died together are spread out, so that the one at fault stops taking the others with it.
    at = timezone.now() + timedelta(seconds=random.uniform(0, 3)) if crashes > 1 else None
    hot.release_run(
        run.id, lease_id, Status.QUEUED, Closure.WORKER_CRASH, at=run.heartbeat_at, then=Plan.of(hot.WAKE, at)
    )
    Run.objects.filter(id=run.id).update(crashes=crashes, misfit_since=run.misfit_since)


LEASES = Claims(Run, "run.lease", _lease_lapsed, lock=hot.lock_run)


@transition
def hand_back_misfit(lease: Lease, halt: Misfit) -> None:
    """During a rolling deploy another worker may have the code or the key, so it is tried for a while."""
    run, now, reason = hot.lock_run(lease.run_id), timezone.now(), str(halt)
    if run is None or run.attempt_id != lease.claim.attempt_id:
        return
    since, grace = run.misfit_since or now, conf().deploy_grace
    if now - since >= grace:
        hot.release_run(run.id, lease.claim.attempt_id, Status.BLOCKED, Closure.BLOCKED)
        _block(run, TROUBLE if isinstance(halt, Trouble) else MISFIT, reason)
        return
    again = min(now + max(now - since, timedelta(seconds=1)), since + grace)
    hot.release_run(
        run.id, lease.claim.attempt_id, Status.QUEUED, Closure.WAITING_TIMER, then=Plan.of(hot.WAKE, again)
    )
    Run.objects.filter(id=run.id).update(misfit_since=since, stop_reason=storable(reason))
