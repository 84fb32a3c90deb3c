"""The connection to Redis, with a circuit breaker. Nothing that Bide keeps there is needed for safety.

Every client is made from Celery's broker settings by kombu, so it reaches Redis exactly as a worker does.
"""

import os
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import celery
import kombu
import redis
import structlog
from kombu.exceptions import OperationalError

from recovery.base import compat
from recovery.errors import redact

log = structlog.get_logger(__name__)

UNAVAILABLE_SECONDS = 5
_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}
# A thread uses one at a time. At kombu's default of 10, the eleventh thread would take Redis for gone.
_MAX_CONNECTIONS = 10_000


class _RedisState:
    app: "celery.Celery[Any] | None" = None  # the one given to `bide.install`
    is_second_app = False  # it is Bide's alone, beside the project's
    unavailable_until = 0.0
    muted = False  # bide.testing fires deadlines itself


redis_state = _RedisState()


def celery_app() -> "celery.Celery[Any]":
    return redis_state.app or celery.current_app


def open_broker(app: "celery.Celery[Any]") -> kombu.Connection:
    """A connection of Bide's own, so that its short timeouts never affect the host project's."""
    compat.use_own_transports(app)
    sentinels = app.conf.broker_transport_options.get("sentinel_kwargs") or {}
    return app.connection_for_write(
        transport_options={
            **_TIMEOUTS,
            "sentinel_kwargs": {**sentinels, **_TIMEOUTS},
            "max_connections": _MAX_CONNECTIONS,
            "max_retries": 0,
            "retry_on_timeout": False,
        }
    )


class _Clients(NamedTuple):
    producer: kombu.Producer
    redis: redis.Redis


@cache
def _clients(app: "celery.Celery[Any]", pid: int) -> _Clients:
    channel = open_broker(app).default_channel
    client = redis.Redis(connection_pool=compat.redis_pool(channel))
    return _Clients(kombu.Producer(channel, auto_declare=False), client)


def producer() -> kombu.Producer:
    """Threads can share it. The first call connects, so make it inside `try_redis`."""
    return _clients(celery_app(), os.getpid()).producer


def redis_client() -> redis.Redis:
    """Threads can share it. The first call connects, so make it inside `try_redis`."""
    return _clients(celery_app(), os.getpid()).redis


def redis_name(name: str) -> str:
    """A queue, key or channel under the broker's `global_keyprefix`, to which an ACL may confine Bide."""
    return f"{celery_app().conf.broker_transport_options.get('global_keyprefix') or ''}{name}"


def cause_of(error: Exception) -> str:
    """Why Redis failed. Only errors about the connection are quoted, since others may quote a message."""
    if isinstance(error, OperationalError | redis.ConnectionError | redis.TimeoutError):
        return re.sub(r"<redis\.client\.Redis\(.*?\)>\)> - ", "", str(error))  # each Sentinel's every option
    return redact(error)


def try_redis(send: Callable[[], object], *, insist: bool = False) -> bool:
    """Whether `send` succeeded. After a failure Redis is skipped for a while, unless the caller insists."""
    if redis_state.muted or (not insist and time.monotonic() < redis_state.unavailable_until):
        return False
    try:
        send()
    except Exception as error:
        if time.monotonic() > redis_state.unavailable_until:
            log.warning("Redis is unavailable; the watcher will send what is due", error=cause_of(error))
        redis_state.unavailable_until = time.monotonic() + UNAVAILABLE_SECONDS
        return False
    redis_state.unavailable_until = 0.0
    return True
