"""The connection to Redis, with a circuit breaker. Nothing that Bide keeps there is needed for safety."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import celery
import redis
import structlog

from recovery.errors import redact

log = structlog.get_logger(__name__)

UNAVAILABLE_SECONDS = 5
TIMEOUTS: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1}


class _RedisState:
    app: "celery.Celery[Any] | None" = None  # the one given to `bide.install`
    unavailable_until = 0.0
    muted = False  # bide.testing fires deadlines itself


redis_state = _RedisState()


def celery_app() -> "celery.Celery[Any]":
    return redis_state.app or celery.current_app


@cache
def _client(app: "celery.Celery[Any]") -> redis.Redis:
    return redis.Redis.from_url(app.conf.broker_write_url, **TIMEOUTS)


def redis_client() -> redis.Redis:
    return _client(celery_app())


def try_redis(send: Callable[[], object], *, insist: bool = False) -> bool:
    """Whether `send` succeeded. After a failure Redis is skipped for a while, unless the caller insists."""
    if redis_state.muted or (not insist and time.monotonic() < redis_state.unavailable_until):
        return False
    try:
        send()
    except Exception as error:
        if time.monotonic() > redis_state.unavailable_until:
            log.warning("Redis is unavailable; the watcher will send what is due", error=redact(error))
        redis_state.unavailable_until = time.monotonic() + UNAVAILABLE_SECONDS
        return False
    redis_state.unavailable_until = 0.0
    return True
