"""Everything that Bide sends to Redis. Each message is a hint, so failing to send one is no error."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import celery
import kombu
import redis
import structlog
from django.utils import timezone

from recovery.errors import redact

log = structlog.get_logger(__name__)

FIRE = "bide.fire"
FORWARD = "bide.forward"
REARM = "bide.rearm"
QUEUES = ("timers", "runs", "io")
AWAY_SECONDS = 5
_TIMERS = "timers"
_IMPATIENT: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1}


class Message(NamedTuple):
    kind: str
    key: str
    token: str
    queue: str
    due_at: datetime


class _State:
    app: "celery.Celery[Any] | None" = None
    away_until = 0.0
    muted = False  # bide.testing fires deadlines itself


state = _State()


def _app() -> "celery.Celery[Any]":
    return state.app or celery.current_app


def _transport(url: str) -> str | None:
    return "recovery.transport:Transport" if url.startswith("redis://") else None


@cache
def _producer(url: str, pid: int) -> kombu.Producer:
    """Bide's own, so these timeouts never touch the host project's. Threads can share it."""
    options = {**_app().conf.broker_transport_options, **_IMPATIENT, "max_retries": 0}
    connection = _app().connection_for_write(url, transport=_transport(url), transport_options=options)
    return kombu.Producer(connection.default_channel, auto_declare=False)


@cache
def _client(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, **_IMPATIENT)


def client() -> redis.Redis:
    return _client(_app().conf.broker_write_url)


def attempt(send: Callable[[], object], *, insist: bool = False) -> bool:
    """After a failure Redis is left alone for a while, so that commits do not each wait for it."""
    if state.muted or (not insist and time.monotonic() < state.away_until):
        return False
    try:
        send()
    except Exception as error:
        if time.monotonic() > state.away_until:
            log.warning("Redis is away; the watch will send what is due", error=redact(error))
        state.away_until = time.monotonic() + AWAY_SECONDS
        return False
    state.away_until = 0.0
    return True


def _publish(task: str, arguments: list[Any], queue: str, eta: datetime | None = None) -> None:
    app = _app()
    headers, properties, body, _ = app.amqp.as_task_v2(
        kombu.uuid(), task, tuple(arguments), {}, eta=eta, ignore_result=True, argsrepr="", kwargsrepr=""
    )
    _producer(app.conf.broker_write_url, os.getpid()).publish(
        body, routing_key=queue, serializer="json", headers=headers, retry=False, **properties
    )


def enqueue(message: Message, *, insist: bool = False) -> bool:
    arguments = [message.kind, message.key, message.token]
    if message.due_at <= timezone.now():
        return attempt(lambda: _publish(FIRE, arguments, message.queue), insist=insist)
    # A busy worker sits on the ETA tasks that it holds, so only `timers` holds any.
    if message.queue == _TIMERS:
        return attempt(lambda: _publish(FIRE, arguments, _TIMERS, message.due_at), insist=insist)
    arguments.append(message.queue)
    return attempt(lambda: _publish(FORWARD, arguments, _TIMERS, message.due_at), insist=insist)


def send_rearm(queue: str, before: datetime) -> bool:
    return attempt(lambda: _publish(REARM, [queue, before.isoformat()], queue), insist=True)
