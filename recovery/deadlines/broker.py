"""The Celery messages that Bide sends. PostgreSQL has every deadline, so failing to send one is no error."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from celery import Celery
from django.utils import timezone

from recovery.base import compat
from recovery.base.redis_client import celery_app, producer, redis_client, redis_name, try_redis

FIRE = "bide.fire"
FORWARD = "bide.forward"
REARM = "bide.rearm"
CROWDED = "bide.crowded"
QUEUES = ("timers", "runs", "io")
# Any message of this kind serves any of its rows, so a few that are waiting are as good as one for each.
WAKE = "run.wake"
ENOUGH_WAKES = 8
NO_ROW = str(UUID(int=0))  # the key and the token of such a message, if it is sent for no row
# An ETA task lives in a worker's memory. So of those due in one window, a process sends only so many.
WINDOW = timedelta(milliseconds=100)
MAX_ETA_PER_WINDOW = 16
_EPOCH = datetime.fromtimestamp(0, UTC)
_TIMERS = "timers"
_QUICK_WAKES, _WAKE_DELAY_SECONDS = 8, 0.01
_kept: ContextVar["list[FireMessage] | None"] = ContextVar("kept", default=None)


class FireMessage(NamedTuple):
    kind: str
    key: str
    token: str
    queue: str
    due_at: datetime


def _publish(task: str, arguments: list[Any], queue: str, eta: datetime | None = None) -> None:
    app = celery_app()
    message = compat.task_message(app, task, arguments, eta)
    producer().publish(routing_key=queue, serializer=serializer(app), retry=False, **message)


def serializer(app: "Celery[Any]") -> str:
    """JSON, unless the project's workers refuse it. Any will do, since the arguments are all strings."""
    accepted = app.conf.accept_content
    if accepted is None or "json" in accepted or "application/json" in accepted:
        return "json"
    return str(app.conf.task_serializer)


class _WakeRate:
    """While a process wakes over 100 runs a second, one message stands for those of 10 ms."""

    def __init__(self) -> None:
        self._latest = deque([-math.inf] * _QUICK_WAKES, _QUICK_WAKES)
        self._timer: threading.Timer | None = None

    def defers(self, message: FireMessage) -> bool:
        now, earliest = time.monotonic(), self._latest[0]
        self._latest.append(now)
        if now - earliest > _QUICK_WAKES * _WAKE_DELAY_SECONDS:
            return False
        if (timer := self._timer) is None or not timer.is_alive():  # a forked child has no such thread
            self._timer = timer = threading.Timer(_WAKE_DELAY_SECONDS, self._send, [message])
            timer.start()
        return True

    def _send(self, message: FireMessage) -> None:
        self._timer = None  # first, so that no wake-up relies on a message that has gone already
        enqueue(message._replace(key=NO_ROW, token=NO_ROW))


class _WakeRoom:
    """A process looks at the queue of wake-ups only when those that it has sent since may have filled it."""

    def __init__(self) -> None:
        self._waiting = math.inf

    def take(self, queue: str) -> bool:
        if (waiting := self._waiting) >= ENOUGH_WAKES:
            waiting = redis_client().llen(redis_name(queue))
        self._waiting = waiting + 1
        return waiting < ENOUGH_WAKES


_wake_rate, _wake_room = _WakeRate(), _WakeRoom()


@contextmanager
def keeping_a_wake() -> Iterator[list[FireMessage]]:
    """The first wake-up of the block is not sent. The caller must serve it."""
    kept: list[FireMessage] = []
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)


def _send_now(message: FireMessage) -> None:
    if message.kind == WAKE and message.key != NO_ROW:
        if (kept := _kept.get()) == []:
            return kept.append(message)
        if _wake_rate.defers(message):
            return
    if message.kind != WAKE or _wake_room.take(message.queue):
        _publish(FIRE, [message.kind, message.key, message.token], message.queue)


@lru_cache(maxsize=4096)
def _window_counter(queue: str, window: datetime) -> Iterator[int]:
    return itertools.count()


def _send_later(message: FireMessage) -> None:
    """Send an ETA task through `timers`, since a busy worker delays the ETA tasks that it holds."""
    arguments = [message.kind, message.key, message.token]
    end = message.due_at + (_EPOCH - message.due_at) % WINDOW
    earlier = next(_window_counter(message.queue, end))
    if earlier == MAX_ETA_PER_WINDOW:
        _publish(CROWDED, [message.queue, end.isoformat()], _TIMERS, end)
    elif earlier < MAX_ETA_PER_WINDOW and message.queue == _TIMERS:
        _publish(FIRE, arguments, _TIMERS, message.due_at)
    elif earlier < MAX_ETA_PER_WINDOW:
        _publish(FORWARD, [*arguments, message.queue], _TIMERS, message.due_at)


def enqueue(message: FireMessage, *, insist: bool = False) -> bool:
    send = _send_now if message.due_at <= timezone.now() else _send_later
    return try_redis(lambda: send(message), insist=insist)


def send_rearm(queue: str, before: datetime) -> bool:
    return try_redis(lambda: _publish(REARM, [queue, before.isoformat()], queue), insist=True)


def send_crowded(queue: str, end: datetime) -> bool:
    return try_redis(lambda: _publish(CROWDED, [queue, end.isoformat()], queue), insist=True)


def any_waiting(queues: list[str]) -> bool:
    """Whether a message waits in one of these queues. False if Redis is unavailable."""
    found: list[Any] = []
    if queues:
        try_redis(lambda: found.append(redis_client().exists(*map(redis_name, queues))))
    return any(found)
