"""Cleanup: ending a launch's processes and removing its folder. A restart begins only after that."""

from uuid import UUID

from django.utils import timezone

from recovery.base import retry
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.errors import Conflict, storable
from recovery.runners import lifecycle
from recovery.runners.bootstrap import remove_scratch
from recovery.runners.claims import CLAIMS, RETRY, lock_launch, save_and_arm
from recovery.runners.messages import Observation
from recovery.runners.models import OPEN, Launch, LaunchState
from recovery.runners.public import SandboxUnreachable
from recovery.runners.reports import apply_news
from recovery.runners.sandbox_client import observe

NOT_CLEANED = "It has not been cleaned up."


def clean(launch: Launch, claim: Claim) -> None:
    remove_scratch(launch)
    try:
        last = observe(launch, "clean")
    except SandboxUnreachable as error:
        _record_failure(claim, str(error))
    else:
        _record_cleanup(claim, last)


def _own_reason(launch: Launch) -> str:
    return launch.stop_reason.partition(NOT_CLEANED)[0].strip()


@transition
def _record_cleanup(claim: Claim, last: Observation) -> None:
    launch = CLAIMS.settle(claim)
    if launch is None:
        return
    apply_news(launch, last)
    launch.cleaned_at, launch.stop_reason = timezone.now(), _own_reason(launch)
    if launch.state != LaunchState.RESTARTING:
        save_and_arm(launch)
        return
    # A new row, so that its bootstrap is unclaimed and the old one's evidence stays as it was.
    kept = ("workspace_id", "run_id", "wait_id", "sandbox", "argv", "source", "request")
    successor = Launch(**{name: getattr(launch, name) for name in kept})
    lifecycle.close(launch, LaunchState.RESTARTED, "An operator stopped it, and a new launch took its place.")
    save_and_arm(successor)


@transition
def _record_failure(claim: Claim, cause: str) -> None:
    launch = CLAIMS.settle(claim)
    if launch is None:
        return
    launch.stop_reason = storable(f"{_own_reason(launch)} {NOT_CLEANED} {cause}".strip())
    if launch.attempts < RETRY.attempts:
        save_and_arm(launch, timezone.now() + RETRY.delay(launch.attempts))
    elif launch.state == LaunchState.RESTARTING:
        lifecycle.block(launch, f"It was not restarted, since what is there could not be stopped. {cause}")
    else:
        launch.save()


def needs_cleaning(launch: Launch) -> bool:
    return launch.state not in OPEN and launch.cleaned_at is None


@transition
def clean_now(launch_id: UUID) -> None:
    """Schedule a cleanup now: after its retries ran out, or to remove a folder that is being kept."""
    launch = lock_launch(launch_id)
    if launch is None or not needs_cleaning(launch):
        raise Conflict("Only a launch that has ended, and whose folder is still there, can be cleaned up.")
    reason = launch.stop_reason
    retry.resume(launch)
    launch.stop_reason, launch.keep_until = reason, None
    save_and_arm(launch)
