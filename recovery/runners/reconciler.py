"""Reconciling a launch with its sandbox: claim it, then prepare it, recover it or clean it up."""

from collections.abc import Callable
from datetime import timedelta

import structlog
from django.utils import timezone

from recovery.base.shutdown import draining
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.deadlines.registry import FollowUp
from recovery.errors import BideError, redact, storable
from recovery.runners import leases, lifecycle
from recovery.runners.bootstrap import prepare
from recovery.runners.claims import (
    CLAIMS,
    RETRY,
    Drained,
    Superseded,
    claim_launch,
    lock_claimed,
    lock_launch,
    save_and_arm,
)
from recovery.runners.cleanup import clean
from recovery.runners.evidence import apply_verdict
from recovery.runners.messages import Liveness, Observation
from recovery.runners.models import ACTIVE, Launch, LaunchState
from recovery.runners.public import LaunchFailed, SandboxUnreachable
from recovery.runners.records import begin_preparation
from recovery.runners.sandbox_client import observe
from recovery.runners.sources import FetchFailed
from recovery.runners.spawner import record_start, spawn
from recovery.runners.verdicts import Verdict

log = structlog.get_logger(__name__)

_MAX_FETCHES = 5


def begin_reconcile(key: str) -> FollowUp | None:
    """Claim the launch, and return the work to do after the commit. A second worker finds it claimed."""
    launch = lock_launch(key)
    if launch is None or launch.attempt_id or launch.state == LaunchState.BLOCKED or launch.cleaned_at:
        return None  # a reconcile under way arms the next one as it ends or lapses
    now = timezone.now()
    if draining():
        save_and_arm(launch, now + timedelta(seconds=1))
        return None
    if launch.state in ACTIVE and leases.holds_lease(launch):
        save_and_arm(launch, launch.lease_expires_at, lazy=True)
        return None
    if launch.keep_until and launch.keep_until > now:
        save_and_arm(launch, launch.keep_until)
        return None
    work = clean if launch.state not in ACTIVE else recover if launch.fence else prepare
    claim = claim_launch(launch)
    if work is recover and launch.identity and leases.is_reporting(launch):
        # As after a graceful shutdown. Its reports show that it is alive, and reattaching starts nothing.
        reporting = Observation(runner=Liveness.ALIVE, identity=launch.identity)
        apply_verdict(launch, claim, reporting, "It has just reported.")
        return None
    if work is prepare:
        begin_preparation(launch)
    launch.save()
    return lambda: _reconcile(work, launch, claim)


def _reconcile(work: Callable[[Launch, Claim], None], launch: Launch, claim: Claim) -> None:
    with CLAIMS.renewed(claim):
        try:
            work(launch, claim)
        except Exception as error:
            if not isinstance(error, Superseded | Drained | BideError):
                log.error("reconciling a launch failed", launch=str(launch.id), exc_info=error)
            _handle_failure(claim, error)


@transition
def _handle_failure(claim: Claim, error: Exception) -> None:
    launch = CLAIMS.settle(claim)
    if launch is None:
        return
    again = timezone.now() + RETRY.delay(launch.attempts)
    if launch.state not in ACTIVE:  # it ended meanwhile, and its clean-up has waited for this claim
        save_and_arm(launch, again if launch.attempts else None)
    elif isinstance(error, Drained):
        leases.suspend(launch)
    elif isinstance(error, LaunchFailed) and (
        not isinstance(error, FetchFailed) or launch.attempts >= _MAX_FETCHES
    ):
        lifecycle.fail(launch, error)
    else:
        launch.stop_reason = storable(str(error) if isinstance(error, BideError) else f"{redact(error)}.")
        save_and_arm(launch, again)


def recover(launch: Launch, claim: Claim) -> None:
    try:
        found, remark = observe(launch, "look"), ""
    except SandboxUnreachable as error:
        found, remark = Observation(runner=Liveness.UNREACHABLE), str(error)
    if follow_up := _judge(claim, found, remark):
        follow_up()


@transition
def _judge(claim: Claim, found: Observation, remark: str) -> FollowUp | None:
    launch = lock_claimed(claim)
    match apply_verdict(launch, claim, found, remark):
        case Verdict.BOOTSTRAP_INCOMPLETE:
            return lambda: prepare(launch, claim)
        case Verdict.RESUME:
            order = record_start(launch, claim)
            return lambda: spawn(launch, claim, order)
    return None
