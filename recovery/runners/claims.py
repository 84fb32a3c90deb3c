"""The deadline that begins a launch's reconcile, and the claim that covers it.

Lock order: run, launch, deadline.
"""

from datetime import datetime, timedelta
from uuid import UUID

from recovery.base.conf import conf
from recovery.base.retry import Retry
from recovery.base.shutdown import draining
from recovery.claims.claim import Claim, Claims
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.bulkheads import Bulkhead, assign
from recovery.deadlines.registry import DeadlineKind
from recovery.models import Queue
from recovery.runners.models import ACTIVE, Launch, LaunchState
from recovery.runs.extension import lock_run

RETRY = Retry(attempts=10, first=timedelta(seconds=2), cap=timedelta(minutes=5))
# New work, recovery and clean-up all begin with this deadline, so one pause holds them all.
RECONCILE = DeadlineKind("launch.visit", Queue.IO)


def _sandbox_of(key: str) -> str:
    return Launch.objects.filter(id=key).values_list("sandbox", flat=True).first() or ""


assign(RECONCILE, Bulkhead(), reserve_of=_sandbox_of)


class Superseded(Exception):
    """The claim has lapsed, or the launch has ended."""


class Drained(Exception):
    """This worker is stopping."""


def stop_if_draining() -> None:
    if draining():
        raise Drained


def lock_launch(key: UUID | str) -> Launch | None:
    rows = Launch.objects.filter(id=key)
    for run_id in rows.values_list("run_id", flat=True):
        lock_run(run_id)
    return rows.select_for_update(no_key=True).defer("output", "checkpoint").first()


def save_and_arm(launch: Launch, at: datetime | None = None, *, lazy: bool = False) -> None:
    """Save the locked launch and schedule its next reconcile, unless it is blocked or cleaned up."""
    launch.save()
    if launch.state == LaunchState.BLOCKED or launch.cleaned_at:
        disarm(RECONCILE, launch.id)
    else:
        arm(RECONCILE, launch.id, at, workspace=launch.workspace_id, lazy=lazy)


CLAIMS = Claims(Launch, "launch.claim", lambda launch, attempt_id: save_and_arm(launch), lock=lock_launch)


def claim_launch(launch: Launch) -> Claim:
    launch.fence += 1
    return CLAIMS.take(launch, conf().lease)


def lock_claimed(claim: Claim) -> Launch:
    """Lock the launch. Raise `Superseded` if this claim may no longer change it."""
    launch = lock_launch(claim.key)
    if launch is None or launch.attempt_id != claim.attempt_id or launch.state not in ACTIVE:
        raise Superseded
    return launch
