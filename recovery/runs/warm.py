"""Warm runs: a long run stays suspended in memory, so that its next resume replays only what is new.

It is only a cache. A suspended stack cannot change threads, so each warm run has a thread, to which
the worker's thread lends its database connection for an activation. Between activations it holds nothing.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections

from recovery.base.compat import shared_connection
from recovery.base.conf import conf
from recovery.base.this_worker import this_worker
from recovery.runs import halts, shared_writes
from recovery.runs.history import Lease
from recovery.runs.passes import Pass

LEAST_CALLS = 20  # a shorter history is replayed about as fast as a thread is woken
MOST_BYTES = 256 * 2**20  # of all warm runs in a process
IDLE_SECONDS = 600
_BYTES_OF_A_FIBER = 12 * 1024

# Runs a pass until it has parked or finished, and says whether it is left suspended.
GoOn = Callable[[Pass, Callable[[], bool]], bool]

_lock = threading.Lock()
_parked: dict[UUID, "_Host"] = {}  # the one that has waited longest is first


def is_enabled() -> bool:
    """Warmth hides non-determinism, so only workers keep runs warm."""
    return this_worker.is_real and conf().warm_runs > 0


class _Host(threading.Thread):
    def __init__(self, current: Pass) -> None:
        super().__init__(name="bide-warm", daemon=True)
        self.current, self.bytes = current, 0
        self.run_id = current.replay.lease.run_id
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._is_suspended = True

    def run(self) -> None:
        while self._is_suspended or not self._leave():
            try:
                job = self.jobs.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                job = None
            if job:
                job()
            else:
                self._is_suspended = False
        self.current.unwind()
        connections.close_all()

    def _leave(self) -> bool:
        """Stop being the run's host. False if a job has come meanwhile, whose sender must be answered."""
        with _lock:
            if _parked.get(self.run_id) is self:
                del _parked[self.run_id]
            return self.jobs.empty()

    def _stay(self) -> bool:
        """Keep the run warm, if it fits. Call it before the run parks, as it may then be claimed at once."""
        replay = self.current.replay
        self.bytes = replay.calls.bytes + len(replay.scheduler.fibers) * _BYTES_OF_A_FIBER
        if self.bytes > MOST_BYTES:
            return False
        with _lock:
            if (other := _parked.pop(self.run_id, self)) is not self:
                other.jobs.put(None)
            _parked[self.run_id] = self
            while (
                len(_parked) > conf().warm_runs or sum(host.bytes for host in _parked.values()) > MOST_BYTES
            ):
                _parked.pop(next(iter(_parked))).jobs.put(None)
        return True

    def submit(self, lease: Lease, go_on: GoOn) -> Future[bool]:
        """Have it activate the run, with the caller's connection and context. The caller must wait."""
        done, database, context = Future[bool](), connections[DEFAULT_DB_ALIAS], copy_context()

        def job() -> None:
            try:
                with shared_connection(database):
                    is_done = context.run(self._activate, lease, go_on, database)
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(is_done)

        self.jobs.put(job)
        return done

    def _activate(self, lease: Lease, go_on: GoOn, database: object) -> bool:
        if not self._is_suspended:
            return False
        replay, caller = self.current.replay, lease.activity.thread
        connections[DEFAULT_DB_ALIAS], lease.activity.thread = database, threading.get_ident()  # type: ignore[assignment]
        self._is_suspended = False
        try:
            earlier, replay.lease = replay.lease, lease
            if earlier is not lease:
                replay.refresh(after=earlier)
            self._is_suspended = go_on(self.current, self._stay)
            return True
        finally:
            shared_writes.leave()
            lease.activity.thread = caller
            del connections[DEFAULT_DB_ALIAS]
            connections.close_all()  # those to the project's other databases


def begin(current: Pass, go_on: GoOn) -> None:
    """Run a new pass, on a thread where it can stay suspended if its history is long."""
    if not (is_enabled() and len(current.replay.calls.records) >= LEAST_CALLS):
        go_on(current, lambda: False)
        return
    host = _Host(current)
    done = host.submit(current.replay.lease, go_on)
    host.start()
    done.result()


def resume(lease: Lease, go_on: GoOn) -> bool:
    """Go on with the run's suspended pass. False if there is none, or it cannot follow what has happened."""
    with _lock:
        host = _parked.pop(lease.run_id, None)
        done = host.submit(lease, go_on) if host else None
    try:
        return done is not None and done.result()
    except (halts.HistoryChanged, halts.LateClass, halts.CodeMismatch):
        return False


def drop_all() -> None:
    with _lock:
        hosts = list(_parked.values())
        _parked.clear()
    for host in hosts:
        host.jobs.put(None)
        host.join()
