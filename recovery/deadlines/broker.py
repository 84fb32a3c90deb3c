"""Everything that Bide sends to Redis. Each message is a hint, so failing to send one is no error."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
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
CROWDED = "bide.crowded"
QUEUES = ("timers", "runs", "io")
AWAY_SECONDS = 5
# Any message of this kind serves any of its rows, so a few that are waiting are as good as one for each.
WAKE = "run.wake"
ENOUGH_WAKES = 8
# An ETA task lives in a worker's memory. So of those due in one window, a process sends only so many.
WINDOW = timedelta(milliseconds=100)
CROWD = 16
_EPOCH = datetime.fromtimestamp(0, UTC)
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
def _producer(app: "celery.Celery[Any]", pid: int) -> kombu.Producer:
    """Bide's own, so these timeouts never touch the host project's. Threads can share it."""
    url = app.conf.broker_write_url
    options = {**app.conf.broker_transport_options, **_IMPATIENT, "max_retries": 0}
    connection = app.connection_for_write(url, transport=_transport(url), transport_options=options)
    return kombu.Producer(connection.default_channel, auto_declare=False)


@cache
def _client(app: "celery.Celery[Any]") -> redis.Redis:
    return redis.Redis.from_url(app.conf.broker_write_url, **_IMPATIENT)


def client() -> redis.Redis:
    return _client(_app())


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
    _producer(app, os.getpid()).publish(
        body, routing_key=queue, serializer="json", headers=headers, retry=False, **properties
    )


def _list(queue: str) -> str:
    channel: Any = _producer(_app(), os.getpid()).channel
    return f"{channel.global_keyprefix}{queue}"


def _send_now(message: Message) -> None:
    if message.kind != WAKE or client().llen(_list(message.queue)) < ENOUGH_WAKES:
        _publish(FIRE, [message.kind, message.key, message.token], message.queue)


@lru_cache(maxsize=4096)
def _due_within(queue: str, window: datetime) -> Iterator[int]:
    return itertools.count()


def _send_later(message: Message) -> None:
    """A busy worker sits on the ETA tasks that it holds, so only `timers` holds any."""
    arguments = [message.kind, message.key, message.token]
    end = message.due_at + (_EPOCH - message.due_at) % WINDOW
    earlier = next(_due_within(message.queue, end))
    if earlier == CROWD:
        _publish(CROWDED, [message.queue, end.isoformat()], _TIMERS, end)
    elif earlier < CROWD and message.queue == _TIMERS:
        _publish(FIRE, arguments, _TIMERS, message.due_at)
    elif earlier < CROWD:
        _publish(FORWARD, [*arguments, message.queue], _TIMERS, message.due_at)


def enqueue(message: Message, *, insist: bool = False) -> bool:
    send = _send_now if message.due_at <= timezone.now() else _send_later
    return attempt(lambda: send(message), insist=insist)


def send_rearm(queue: str, before: datetime) -> bool:
    return attempt(lambda: _publish(REARM, [queue, before.isoformat()], queue), insist=True)


def send_crowded(queue: str, end: datetime) -> bool:
    return attempt(lambda: _publish(CROWDED, [queue, end.isoformat()], queue), insist=True)


def any_waiting(queues: list[str]) -> bool:
    """Whether a message waits in one of these. False if Redis is away."""
    found: list[Any] = []
    if queues:
        attempt(lambda: found.append(client().exists(*map(_list, queues))))
    return any(found)


def served() -> list[str]:
    """This worker's queues, its host project's included."""
    return list(_app().amqp.queues.consume_from)
