"""Starting a runner. The start is committed first, so a crash can hide a runner but never its record."""

import secrets
from typing import Any

from django.utils import timezone

from recovery.base.links import public_url
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.runners import leases
from recovery.runners.claims import lock_claimed
from recovery.runners.messages import Observation, Seen
from recovery.runners.models import EventKind, Launch, LaunchState
from recovery.runners.records import LaunchRequest
from recovery.runners.reports import apply_news, record_event, report_period
from recovery.runners.sandbox_client import observe
from recovery.values import digest

StartOrder = dict[str, Any]


def record_start(launch: Launch, claim: Claim) -> StartOrder:
    """Acquire the locked launch's lease and count an attempt. Return the instructions for its runner."""
    request, token, now = LaunchRequest.of(launch), secrets.token_urlsafe(32), timezone.now()
    leases.acquire(launch, claim)
    launch.state, launch.attempt, launch.stop_reason = LaunchState.RUNNING, launch.attempt + 1, ""
    launch.token_digest, launch.identity, launch.session, launch.reported_at = digest(token), None, None, None
    if request.timeout and not launch.times_out_at:
        launch.times_out_at = now + request.timeout
    launch.save()
    record_event(launch, EventKind.LAUNCH, "resumed" if launch.attempt > 1 else "started", launch.controller)
    return {
        "attempt": launch.attempt,
        "argv": launch.argv,
        "env": request.env,
        "files": request.files,
        "timeout": (launch.times_out_at - now).total_seconds() if launch.times_out_at else None,
        "url": public_url(f"/api/v1/launches/{launch.id}/reports"),
        "token": token,
        "period": report_period(),
        "seen": Seen.model_validate(launch).model_dump(),
    }


def spawn(launch: Launch, claim: Claim, order: StartOrder) -> None:
    """Start the runner, even while draining: a start that is recorded but not made blocks the launch."""
    _record_spawn(claim, observe(launch, "start", order=order))


@transition
def _record_spawn(claim: Claim, found: Observation) -> None:
    launch = lock_claimed(claim)
    apply_news(launch, found)
    leases.leave_running(launch)
