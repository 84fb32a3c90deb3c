"""A worker's visits to a launch's sandbox: the one deadline that begins them, and the claim that covers each.

Lock order: run, launch, deadline.
"""

from datetime import datetime, timedelta
from uuid import UUID

from recovery.claims import Claim, Claims
from recovery.conf import conf
from recovery.deadlines.arming import arm, disarm
from recovery.deadlines.kinds import FollowUp, deadline
from recovery.draining import draining
from recovery.models import Queue
from recovery.retry import Retry
from recovery.runners.models import ACTIVE, Launch, LaunchState
from recovery.runs import hot

TRIES = Retry(attempts=10, first=timedelta(seconds=2), cap=timedelta(minutes=5))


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
        hot.lock_run(run_id)
    return rows.select_for_update(no_key=True).defer("output", "checkpoint").first()


# New work, recovery and clean-up all begin here, so one pause holds them all.
@deadline("launch.visit", Queue.IO)
def VISIT(key: str) -> FollowUp | None:
    from recovery.runners.controller import begin_visit  # which arms this deadline in turn

    launch = lock_launch(key)
    return begin_visit(launch) if launch else None


def save_and_arm(launch: Launch, at: datetime | None = None, *, lazy: bool = False) -> None:
    """Save the locked launch with its next visit."""
    launch.save()
    if launch.state == LaunchState.BLOCKED or launch.cleaned_at:
        disarm(VISIT, launch.id)
    else:
        arm(VISIT, launch.id, at, workspace=launch.workspace_id, lazy=lazy)


CLAIMS = Claims(Launch, "launch.claim", lambda launch, attempt_id: save_and_arm(launch), lock=lock_launch)


def claim_visit(launch: Launch) -> Claim:
    launch.fence += 1
    return CLAIMS.take(launch, conf().lease)


def held(claim: Claim) -> Launch:
    """The locked launch, if this visit may still change it."""
    launch = lock_launch(claim.key)
    if launch is None or launch.attempt_id != claim.attempt_id or launch.state not in ACTIVE:
        raise Superseded
    return launch
