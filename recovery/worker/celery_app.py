"""All the wiring of a Celery app. It can be imported before Django is set up."""

import io
from collections.abc import Callable
from datetime import datetime
from typing import Any

import structlog
from celery import Celery, bootsteps, signals
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import close_old_connections, connection
from django.dispatch import Signal
from django.utils import timezone

from recovery.base import compat
from recovery.base.conf import MAX_SKEW_SECONDS
from recovery.base.redis_client import redis_state
from recovery.base.shutdown import set_draining
from recovery.deadlines import broker
from recovery.observability import health
from recovery.worker import io_signals
from recovery.worker.companions_bootstep import CompanionsStep
from recovery.worker.liveness_bootstep import LivenessStep
from recovery.worker.own_queues import GREEN_POOL, own_queues, serves_bide
from recovery.worker.task_base import NO_TIME_LIMIT, BideTask

log = structlog.get_logger(__name__)

PRUNE_TASK = "bide.prune"

# Sent when Celery beat starts the nightly prune.
prune_due = Signal()
# Sent with its `scheduler` when Celery beat starts.
beat_started = Signal()


def install(app: "Celery[Any]") -> None:
    """Add Bide's tasks, queues and watcher to a Celery app whose broker is Redis.

    Call it after the app has its own configuration. What that sets is left as it is.
    """
    redis_state.app = app
    if not app.set_as_current:  # type: ignore[attr-defined]
        compat.stay_in_background(app)
    tasks: dict[str, Callable[..., None]] = {
        broker.FIRE: _fire,
        broker.FORWARD: _forward,
        broker.REARM: _rearm,
        broker.CROWDED: _crowded,
        PRUNE_TASK: _prune,
    }
    for name, work in tasks.items():
        app.task(name=name, base=BideTask, shared=False)(work)
    app.steps["worker"].update([_WatcherStep, CompanionsStep])
    app.steps["consumer"].add(LivenessStep)
    signals.celeryd_init.connect(_configure, weak=False, dispatch_uid="bide")
    signals.beat_init.connect(_configure_beat, weak=False, dispatch_uid="bide")
    signals.worker_shutting_down.connect(_drain, weak=False, dispatch_uid="bide")
    io_signals.connect()


def _configure(instance: Any, options: dict[str, Any], **_: Any) -> None:
    app = instance.app
    if PRUNE_TASK not in app.tasks:  # the signal is sent for a worker of any app
        return
    if compat.is_green(options.get("pool") or options.get("pool_cls") or app.conf.worker_pool):
        if not options.get("queues"):
            log.warning(f"This worker leaves Bide's queues to another. {GREEN_POOL}")
    else:
        for name in broker.QUEUES:  # before -Q is read, so a worker without it serves them all
            compat.add_queue(app, name)
    compat.use_own_transports(app)


def _configure_beat(sender: Any, **_: Any) -> None:
    if PRUNE_TASK in sender.app.tasks:
        compat.add_queue(sender.app, "timers")  # the project may forbid Celery to create missing queues
        sender.app.tasks[PRUNE_TASK].serializer = broker.serializer(sender.app)
        beat_started.send(None, scheduler=sender.scheduler)


def _drain(**_: Any) -> None:
    set_draining()


def _with_database(work: Callable[[], object]) -> None:
    close_old_connections()
    try:
        work()
    finally:
        close_old_connections()


def _fire(kind: str, key: str, token: str) -> None:
    from recovery.deadlines.io_threads import fire

    _with_database(lambda: fire(kind, key, token))


def _forward(kind: str, key: str, token: str, queue: str) -> None:
    broker.enqueue(broker.FireMessage(kind, key, token, queue, timezone.now()), insist=True)


def _rearm(queue: str, before: str) -> None:
    from recovery.deadlines.rearm import rearm

    _with_database(lambda: rearm(queue, datetime.fromisoformat(before)))


def _crowded(queue: str, end: str) -> None:
    from recovery.deadlines.rearm import crowded

    _with_database(lambda: crowded(queue, datetime.fromisoformat(end)))


def _prune() -> None:
    _with_database(lambda: prune_due.send(None))


def clock_skew() -> float:
    """Seconds by which the database's clock lies outside the time that it took to read it."""
    with connection.cursor() as cursor:
        before = timezone.now()
        cursor.execute("SELECT clock_timestamp()")
        theirs: datetime = cursor.fetchone()[0]
    return max((before - theirs).total_seconds(), (theirs - timezone.now()).total_seconds(), 0)


def _notifications_arrive() -> bool:
    """Whether LISTEN works. If not, the watcher would sleep through deadlines, and nothing would show it."""
    from recovery.deadlines.watcher import connect

    with connect("bide start-up") as listener, connection.cursor() as cursor:
        listener.execute("LISTEN bide_start_up")
        cursor.execute("NOTIFY bide_start_up")
        return bool(list(listener.notifies(timeout=5, stop_after=1)))


class _WatcherStep(bootsteps.StartStopStep):
    # After the pool, so that no child is forked from a process with this thread running.
    requires = (compat.POOL_STEP, CompanionsStep)
    _watcher: Any = None

    def include_if(self, worker: Any) -> bool:
        return serves_bide(worker)

    def create(self, worker: Any) -> None:
        from recovery.auth import hidden_runs
        from recovery.deadlines.watcher import MOST_SERVED
        from recovery.observability.key_check import missing_key, register_key
        from recovery.runs.jobs import follow_changed_queues
        from recovery.worker.system_checks import SECOND_APP, other_broker

        if len(",".join(own_queues(worker))) > MOST_SERVED:
            raise SystemExit(
                f"The names of this worker's queues come to more than {MOST_SERVED} characters, with their "
                "commas. Share them among several workers."
            )
        compat.keep_connections_for(worker.app, BideTask)
        compat.lift_time_limit(worker.pool, NO_TIME_LIMIT)
        try:
            call_command("check", tags=["bide", "models"], stdout=io.StringIO())  # a worker serves no URL
            if other_broker(worker.app):
                raise SystemExit(
                    f"Bide needs Redis as Celery's broker: redis://, rediss:// or sentinel://. {SECOND_APP}"
                )
            if not health.is_migrated():
                raise SystemExit(health.BEHIND)
            if not _notifications_arrive():
                raise SystemExit(
                    "PostgreSQL's notifications do not reach this worker, as happens behind a pooler. "
                    "Set BIDE_WATCH_DATABASE_URL to a direct address of the same database."
                )
            if (skew := clock_skew()) > MAX_SKEW_SECONDS:
                raise SystemExit(
                    f"This machine's clock is {skew:.1f} s from the database's, and the limit is "
                    f"{MAX_SKEW_SECONDS} s. Synchronise the clocks, then start the worker again."
                )
            if problem := missing_key():
                raise SystemExit(problem)
            register_key()
            hidden_runs.remember(hidden_runs.declared())
            follow_changed_queues()
        except SystemCheckError as error:
            raise SystemExit(str(error)) from None
        finally:
            connection.close()

    def start(self, worker: Any) -> None:
        from recovery.deadlines.watcher import Watcher

        self._watcher = Watcher(own_queues(worker))
        self._watcher.start()

    def stop(self, worker: Any) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()

    def terminate(self, worker: Any) -> None:
        self.stop(worker)
