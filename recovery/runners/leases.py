"""A launch's lease: a worker acquires it, the runner's reports renew it, and a shutdown suspends it."""

from typing import Any

import structlog
from celery import signals
from django.db import Error, connection
from django.utils import timezone

from recovery.base import retry
from recovery.base.conf import conf
from recovery.base.this_worker import this_worker
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.deadlines.arm import arm
from recovery.errors import redact
from recovery.runners.claims import CLAIMS, RECONCILE, save_and_arm
from recovery.runners.models import ACTIVE, Launch

log = structlog.get_logger(__name__)


def acquire(launch: Launch, claim: Claim) -> None:
    launch.controller, launch.lease_owner = this_worker.name, claim.attempt_id
    launch.lease_expires_at = timezone.now() + conf().lease
    launch.generation += 1


def holds_lease(launch: Launch) -> bool:
    return bool(launch.lease_owner and launch.lease_expires_at and launch.lease_expires_at > timezone.now())


def is_reporting(launch: Launch) -> bool:
    return bool(launch.reported_at and timezone.now() - launch.reported_at < conf().lease)


def renew(launch: Launch) -> None:
    launch.lease_expires_at = timezone.now() + conf().lease
    save_and_arm(launch, launch.lease_expires_at, lazy=True)


def leave_running(launch: Launch) -> None:
    """End a reconcile that found the runner alive: release the claim and renew the lease."""
    CLAIMS.clear(launch)
    retry.resume(launch)
    renew(launch)


def suspend(launch: Launch) -> None:
    """Expire the lease, with or without an owner, so that another worker takes over. It spends no retry."""
    retry.resume(launch)
    launch.lease_expires_at = timezone.now()
    # Due at the expiry itself, so that even a worker with a slow clock finds it in the past.
    save_and_arm(launch, launch.lease_expires_at)


@transition
def _suspend_own_launches() -> None:
    """Suspend them in one commit: the next worker may not start until this one exits. No run is changed."""
    ours = Launch.objects.filter(controller=this_worker.name, state__in=ACTIVE).select_for_update(no_key=True)
    launches, now = list(ours.order_by("id").values_list("id", "workspace_id")), timezone.now()
    ours.filter(id__in=dict(launches)).update(attempts=0, stop_reason="", lease_expires_at=now)
    for key, workspace in launches:
        arm(RECONCILE, key, now, workspace=workspace)


@signals.worker_shutdown.connect
def suspend_all(**_: Any) -> None:
    """Suspend this worker's launches. The pool has stopped, and each reconcile in it suspended its own."""
    try:
        _suspend_own_launches()
    except Error as error:  # the runners carry on, as after a hard stop
        log.warning("could not suspend this worker's launches", error=redact(error))
        connection.close()
