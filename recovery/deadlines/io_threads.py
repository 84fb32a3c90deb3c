"""The threads on which a worker makes the outside calls of the `io` queue, so that none holds up the queue.

Celery's thread fires the deadline, which takes the claim. The follow-up gets a thread of its own, if its
kind's bulkhead has room.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial

from django.db import connections
from django.utils import timezone

from recovery.base import compat
from recovery.base.redis_client import celery_app
from recovery.base.shared_connections import SharedConnections
from recovery.base.shutdown import draining
from recovery.base.this_worker import this_worker
from recovery.base.transactions import transition
from recovery.deadlines import broker, bulkheads, dispatcher
from recovery.deadlines.arm import NewDeadline
from recovery.deadlines.registry import HANDLERS, DeadlineKind, FollowUp
from recovery.models import Deadline, Queue


class _Threads:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.running: set[threading.Thread] = set()
        self.pools: dict[str, SharedConnections] | None = None  # set while a worker runs


_threads = _Threads()


def start(connections_per_pool: int) -> None:
    _threads.pools = defaultdict(partial(SharedConnections, connections_per_pool))


def stop() -> None:
    """Wait for the calls in flight. From now on a follow-up runs on the thread that fired its deadline."""
    with _threads.lock:
        pools, _threads.pools, running = _threads.pools or {}, None, list(_threads.running)
    for thread in running:
        thread.join()
    for pool in pools.values():
        pool.close_idle()


def _has_room_for_a_run() -> bool:
    """Half of the threads stay free for the other timers that this worker holds."""
    has_room = 0 < compat.tasks_in_hand() <= this_worker.threads // 2
    return has_room and Queue.RUNS in compat.served_queues(celery_app()) and not draining()


def fire(kind: str, key: str, token: str) -> None:
    """`dispatcher.fire`, for a worker."""
    if kind in HANDLERS and HANDLERS[kind].kind.queue == Queue.TIMERS and _has_room_for_a_run():
        with broker.keeping_a_wake() as kept:
            dispatcher.fire(kind, key, token)
        for wake in kept:  # which spares the run a trip through Redis
            dispatcher.fire(wake.kind, wake.key, wake.token)
        return None
    if kind not in HANDLERS or HANDLERS[kind].kind.queue != Queue.IO:
        return dispatcher.fire(kind, key, token)
    admission = bulkheads.admission(kind)
    try:
        if (bulkhead := admission.enter(key)) is None:
            return _postpone(HANDLERS[kind].kind, key, token, admission.bulkhead.pause())
    except Exception as error:
        return dispatcher.record_failure(error, kind, key, token=token)

    def work(follow_up: FollowUp, room: ExitStack) -> None:
        with room:
            try:
                follow_up()
            except Exception as error:
                dispatcher.record_failure(error, kind, key, token=token)

    with ExitStack() as room:
        room.callback(bulkhead.leave)
        dispatcher.fire(
            kind, key, token, lambda then: _begin(partial(work, then, room.pop_all()), kind, bulkhead.pool)
        )


@transition
def _postpone(kind: DeadlineKind, key: str, token: str, pause: timedelta) -> None:
    """Nothing is claimed yet, so no attempt is spent, and another worker may take it."""
    later = NewDeadline.of(kind, timezone.now() + pause)
    fired = Deadline.objects.filter(kind=kind.name, key=key, token=token, due_at__lt=later.due_at)
    later.replace(Deadline.objects.filter(id__in=fired.select_for_update(skip_locked=True)), key)


def _begin(work: Callable[[], None], kind: str, pool: str) -> None:
    with _threads.lock:
        if _threads.pools is not None:
            run = partial(_run, work, _threads.pools[pool])
            thread = threading.Thread(target=run, name=f"bide-{kind}", daemon=True)
            with suppress(RuntimeError):  # the system allows no more threads, but the claim has been taken
                thread.start()
                _threads.running.add(thread)
                return
    work()


def _run(work: Callable[[], None], shared: SharedConnections) -> None:
    try:
        with shared.used():
            work()
        connections.close_all()  # to a project's other databases
    finally:
        with _threads.lock:
            _threads.running.discard(threading.current_thread())
