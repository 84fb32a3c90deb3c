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
from recovery.runs import shared_writes
from recovery.runs.claiming import DueRun, Following, claim_run
from recovery.runs.executor import activate
from recovery.runs.history import Lease
from recovery.runs.leases import LEASES
from recovery.runs.queries import WAKE, lock_run
from recovery.worker import idle_threads
from recovery.worker.spare_thread import threads
from recovery.worker.suspects import activate_apart
from recovery.worker.watchdog import watched

log = structlog.get_logger(__name__)

MAX_LOOP_SECONDS = 5
_CHECKS_PER_SECOND = 20
_PASSES_PER_SECOND = 4


class _Last(threading.local):
    was_limited = False  # whether a limit applied to this thread's last run, as it then may to its next


_last = _Last()


def run_due_runs() -> bool:
    """Activate due runs until there are none, or other work needs the thread. False if none was due."""
    if draining():  # a message that came as the worker was told to stop. Its successor may have newer code.
        wake_another_thread()
        return True
    compat.skip_health_check()  # if the claim fails, it is made again on a new connection
    loop = _Loop()
    served = loop.serve()
    while loop.is_in_a_burst and not loop.must_leave() and idle_threads.stay():
        loop.serve()
    return served


class _Loop:
    def __init__(self) -> None:
        self._until = time.monotonic() + MAX_LOOP_SECONDS
        self.is_in_a_burst = False

    def must_leave(self) -> bool:
        return time.monotonic() > self._until or draining() or _other_work_waits()

    def serve(self) -> bool:
        try:
            return self._serve()
        finally:
            shared_writes.leave()

    def _serve(self) -> bool:
        due = None
        for turn in itertools.count():
            with threads.claiming(has_a_run=bool(due)) as barred:
                due = due or persistently(
                    partial(claim_next_run, barred), seconds=0 if turn else MAX_LOOP_SECONDS
                )
                if due is None:
                    if barred:  # another worker may have a thread for them
                        _pass_wake_on(int(time.monotonic() * _PASSES_PER_SECOND))
                    return bool(turn or barred)
                threads.serve(due.workspace)
                if (due.more > idle_threads.wake(due.more) or barred) and not turn:
                    wake_another_thread()
                self.is_in_a_burst |= due.more > 0 and this_worker.is_real
                with Following(LEASES, self._may_follow) as following:
                    if due.lease:
                        _activate(due.lease)
            if compat.connection_had_errors():
                close_old_connections()
            had_more, due = due.more and not following.none_due, following.due
            if due and due.lease:
                continue
            if not (due or had_more or following.has_dequeued or threads.turned_away):
                break
            if self.must_leave():
                wake_another_thread()
                break
            due = None
        return True

    def _may_follow(self) -> bool:
        return self.is_in_a_burst and not (self.must_leave() or _last.was_limited or threads.are_contested())


def claim_next_run(barred: Sequence[str] = ()) -> DueRun | None:
    """Claim the next due run. If a limit is full, queue the run and return it without a lease."""
    locked: list[UUID] = []
    while due := claim_run(LEASES, barred=barred, locked=locked, alone=_last.was_limited):
        _last.was_limited = due.lease is None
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
