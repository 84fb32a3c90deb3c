"""Taking charge of a launch, and letting go of it at a graceful shutdown."""

import os
import socket
from typing import Any

import structlog
from celery import signals
from django.db import Error, connection
from django.utils import timezone

from recovery.base import retry
from recovery.base.conf import conf
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.deadlines.arm import arm
from recovery.errors import redact
from recovery.runners.claims import CLAIMS, RECONCILE, save_and_arm
from recovery.runners.models import ACTIVE, Launch

log = structlog.get_logger(__name__)

# Read before a pool forks, so that its children name the process that hears of the shutdown.
WORKER = f"{socket.gethostname()[:200]}:{os.getpid()}"


def take_charge(launch: Launch, claim: Claim) -> None:
    launch.controller, launch.lease_owner = WORKER, claim.attempt_id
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
    """End a visit that found all well."""
    CLAIMS.clear(launch)
    retry.resume(launch)
    renew(launch)


def suspend(launch: Launch) -> None:
    """Whether or not the lease has an owner. It uses up nothing."""
    retry.resume(launch)
    launch.lease_expires_at = timezone.now()
    # Due at the expiry itself, so that even a worker with a slow clock finds it in the past.
    save_and_arm(launch, launch.lease_expires_at)


@transition
def _suspend_ours() -> None:
    """In one commit, since the next worker may not start until this one has gone. No run is changed."""
    ours = Launch.objects.filter(controller=WORKER, state__in=ACTIVE).select_for_update(no_key=True)
    launches, now = list(ours.order_by("id").values_list("id", "workspace_id")), timezone.now()
    ours.filter(id__in=dict(launches)).update(attempts=0, stop_reason="", lease_expires_at=now)
    for key, workspace in launches:
        arm(RECONCILE, key, now, workspace=workspace)


@signals.worker_shutdown.connect
def suspend_all(**_: Any) -> None:
    """The pool has stopped by now, and each visit in hand has suspended its own launch."""
    try:
        _suspend_ours()
    except Error as error:  # the runners carry on, as after a hard stop
        log.warning("could not suspend this worker's launches", error=redact(error))
        connection.close()
