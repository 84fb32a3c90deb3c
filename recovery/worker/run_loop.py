"""The worker's run loop. A wake-up message only says that work exists, not which run is next.

A thread claims due runs by workspace, then by priority. Celery spends more on a message than Bide on a short
run, so while runs are due the thread goes from one to the next, and a few messages stand for the backlog.
"""

import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from uuid import UUID

import structlog
from django.db import close_old_connections
from django.utils import timezone

from recovery.base import compat
from recovery.base.redis_client import celery_app
from recovery.base.shutdown import draining
from recovery.base.this_worker import this_worker
from recovery.base.transactions import persistently
from recovery.control.concurrency import AdmissionFailed, admit
from recovery.deadlines import broker
from recovery.deadlines.arm import arm
from recovery.deadlines.dispatcher import record_failure
from recovery.models import Status
from recovery.runs.executor import activate
from recovery.runs.history import Lease
from recovery.runs.leases import LEASES
from recovery.runs.queries import WAKE, DueRun, claim_run, lock_run, taking_next
from recovery.worker.spare_thread import threads
from recovery.worker.suspects import activate_apart
from recovery.worker.watchdog import watched

log = structlog.get_logger(__name__)

MAX_LOOP_SECONDS = 5
_CHECKS_PER_SECOND = 20
_PASSES_PER_SECOND = 4
_last = threading.local()  # the workspace that this thread served last


def run_due_runs() -> bool:
    """Activate due runs until there are none, or other work needs the thread. False if none was due."""
    if draining():  # a message that came as the worker was told to stop. Its successor may have newer code.
        wake_another_thread()
        return True
    compat.skip_health_check()  # if the claim fails, it is made again on a new connection
    until = time.monotonic() + MAX_LOOP_SECONDS
    for turn in itertools.count():
        with threads.claiming() as barred, taking_next() as dequeued:
            due = persistently(partial(claim_next_run, barred), seconds=0 if turn else MAX_LOOP_SECONDS)
            if due is None:
                if barred:  # another worker may have a thread for them
                    _pass_wake_on(int(time.monotonic() * _PASSES_PER_SECOND))
                return bool(turn or barred)
            threads.serve(due.workspace)
            if due.more and not turn:
                wake_another_thread()
            if due.lease:
                _activate(due.lease)
        if not (due.more or dequeued or threads.turned_away):
            break
        if time.monotonic() > until or draining() or _other_work_waits():
            wake_another_thread()
            break
        if compat.connection_had_errors():
            close_old_connections()
    return True


def claim_next_run(barred: Sequence[str] = ()) -> DueRun | None:
    """Claim the next due run. If a limit is full, queue the run and return it without a lease."""
    locked: list[UUID] = []
    while due := claim_run(LEASES, after=getattr(_last, "workspace", ""), barred=barred, locked=locked):
        _last.workspace = due.workspace
        try:
            if claimed := due if due.lease else admit(due, locked):
                return claimed
        except AdmissionFailed as failed:  # this run backs off, so that those behind it go ahead
            record_failure(failed.error, WAKE.name, str(failed.run_id))
            return due
    return None


def keep_if_queued(key: str) -> None:
    """Handle a wake-up whose run could not be claimed, as when it is locked. A stale one is dropped."""
    run = lock_run(key)
    if run and run.status == Status.QUEUED:
        arm(WAKE, key, workspace=run.workspace_id)


def _activate(lease: Lease) -> None:
    try:
        if not (lease.suspect and activate_apart(lease)):
            activate_here(lease)
    except Exception as error:  # its lease lapses, which counts as a crash of this run and of no other
        log.error("activation failed", run=str(lease.run_id), exc_info=error)


def activate_here(lease: Lease) -> None:
    with watched(lease) if this_worker.is_real else nullcontext():
        activate(lease)


def wake_another_thread() -> None:
    broker.enqueue(broker.FireMessage(WAKE.name, broker.NO_ROW, broker.NO_ROW, WAKE.queue, timezone.now()))


@lru_cache(maxsize=1)
def _pass_wake_on(moment: int) -> None:
    """Once in each moment, so that it ends when it comes back."""
    wake_another_thread()


def _other_work_waits() -> bool:
    """A backlog of runs must not starve the other queues of a worker that serves several."""
    return compat.may_hold_waiting_task() or _other_queues_wait(int(time.monotonic() * _CHECKS_PER_SECOND))


@lru_cache(maxsize=1)
def _other_queues_wait(moment: int) -> bool:
    return broker.any_waiting([queue for queue in compat.served_queues(celery_app()) if queue != WAKE.queue])
