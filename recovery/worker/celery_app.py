"""All the wiring of a Celery app. It can be imported before Django is set up."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import structlog
from celery import Celery, signals
from django.db import close_old_connections
from django.dispatch import Signal
from django.utils import timezone

from recovery.base import compat
from recovery.base.redis_client import redis_state
from recovery.base.shutdown import set_draining
from recovery.deadlines import broker
from recovery.worker import io_signals
from recovery.worker.companions_bootstep import CompanionsStep
from recovery.worker.liveness_bootstep import LivenessStep
from recovery.worker.own_queues import GREEN_POOL
from recovery.worker.task_base import BideTask
from recovery.worker.watcher_bootstep import WatcherStep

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
    app.steps["worker"].update([WatcherStep, CompanionsStep])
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
    compat.keep_default_socket_timeout()
    compat.send_heartbeats_once()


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
