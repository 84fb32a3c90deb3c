"""The watchdog for a flow's body that spins. Python cannot stop a thread, so the process is replaced."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog
from celery import signals

from recovery.base import compat
from recovery.base.conf import conf
from recovery.base.shutdown import draining
from recovery.base.this_worker import this_worker
from recovery.base.transactions import persistently
from recovery.claims import heartbeat
from recovery.runs.blocks import block_diverged
from recovery.runs.history import Lease
from recovery.runs.stuck import stuck_halt
from recovery.worker.companions import exit_now

log = structlog.get_logger(__name__)

EXIT_STATUS = os.EX_SOFTWARE
# Counting them, instead of reading a clock, leaves out any time for which the process stood still.
_TICKS = 10
_stuck_threads: set[int] = set()
_began: dict[int, float] = {}  # when each thread began the activation that it is making
_BRIEF_SECONDS = 1


@contextmanager
def watched(lease: Lease) -> Iterator[None]:
    """Watch the activation that this thread is about to make."""
    thread, limit = threading.get_ident(), conf().body_timeout.total_seconds()

    def tick() -> bool:
        if lease.activity.tick() <= _TICKS:
            return True
        threading.Thread(target=_give_up, args=(lease, thread, limit), daemon=True).start()
        return False

    _began[thread] = time.monotonic()
    try:
        with heartbeat.every(limit / _TICKS, tick):
            yield
    finally:
        del _began[thread]


def _give_up(lease: Lease, thread: int, limit: float) -> None:
    halt = stuck_halt(
        lease,
        f"ran for {limit:g} s without calling a step or a wait",
        sys._current_frames().get(lease.activity.thread),
        "End the loop, or move the work into a step. The limit is BIDE_BODY_TIMEOUT.",
    )
    log.error("replacing this process, since a flow's body does not end", run=str(lease.run_id))
    try:
        persistently(partial(block_diverged, lease, halt))
    finally:
        if os.getpid() == this_worker.pid:  # a child has no other work in hand
            _drain(thread)
        exit_now(EXIT_STATUS)


def _has_a_long_step() -> bool:
    long_ago = time.monotonic() - _BRIEF_SECONDS
    return any(began < long_ago and thread not in _stuck_threads for thread, began in _began.copy().items())


def _drain(thread: int) -> None:
    """A draining worker takes no runs, so it serves on while a drain would be slow, if it has the threads."""
    _stuck_threads.add(thread)
    while not draining() and _has_a_long_step() and 2 * len(_stuck_threads) < this_worker.threads:
        time.sleep(0.1)
    if not draining():
        os.kill(os.getpid(), signal.SIGTERM)
    while not draining() or compat.tasks_in_hand() > len(_stuck_threads):
        time.sleep(0.1)
    signals.worker_shutdown.send(sender=None)  # Celery would, once the stuck thread had ended
