"""This process's one subscription to Redis, which every waiting thread and request shares."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import redis
import structlog

from recovery.base.redis_client import cause_of, redis_client, redis_name, redis_state

log = structlog.get_logger(__name__)

Wake = Callable[[], object]

_QUIET_SECONDS = 5  # after this long with no message it pings, or ends if nobody listens
_RECONNECT_SECONDS = 1


def channel(subject: object) -> str:
    return redis_name(f"bide:{subject}")


class Subscription:
    """One thread reads every subject's channel, and calls those who listen for it.

    It keeps clear of the circuit breaker, so trouble with listening never delays what the process sends.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_live = False
        self._lock = threading.Lock()
        self._listeners: dict[bytes, set[Wake]] = {}
        self._has_thread = False

    @contextmanager
    def listening(self, subject: object, wake: Wake) -> Iterator[None]:
        """Call `wake` when the subject is published, or may have been. It must not block or raise."""
        name = channel(subject).encode()
        with self._lock:
            if not self._has_thread and not redis_state.muted:
                threading.Thread(target=self._run, name="bide-subscription", daemon=True).start()
                self._has_thread = True
            self._listeners.setdefault(name, set()).add(wake)
        try:
            yield
        finally:
            with self._lock:
                self._listeners[name].remove(wake)
                if not self._listeners[name]:
                    del self._listeners[name]

    def _run(self) -> None:
        warned = False
        while self._is_wanted():
            try:
                self._read()
            except Exception as error:
                if self.is_live or not warned:
                    log.warning("not subscribed to Redis; waits ask PostgreSQL", error=cause_of(error))
                warned = True
                if self.is_live:
                    self._set_live(False)
                time.sleep(_RECONNECT_SECONDS)
            self.is_live = False

    def _is_wanted(self) -> bool:
        with self._lock:
            self._has_thread = bool(self._listeners)
            return self._has_thread

    def _read(self) -> None:
        with redis_client().pubsub() as reader:
            reader.psubscribe(re.sub(r"([\\*?\[])", r"\\\1", channel("")) + "*")
            awaits_reply = True
            while True:
                if message := reader.get_message(timeout=_QUIET_SECONDS):
                    awaits_reply = False
                    if message["type"] == "pmessage":
                        for name in [message["channel"], *message["data"].splitlines()]:
                            self._wake(name)
                    elif message["type"] == "psubscribe":
                        self._set_live(True)
                elif awaits_reply:
                    raise redis.TimeoutError("Redis has stopped answering.")
                elif not self._listeners:
                    return
                else:
                    reader.ping()
                    awaits_reply = True

    def _wake(self, name: bytes) -> None:
        with self._lock:  # held, so that nobody is called after they have stopped listening
            for wake in self._listeners.get(name, ()):
                wake()

    def _set_live(self, live: bool) -> None:
        """Everyone is woken, since whatever is published between two connections is lost."""
        self.is_live = live
        with self._lock:
            names = list(self._listeners)
        for name in names:
            self._wake(name)


subscription = Subscription()
os.register_at_fork(after_in_child=subscription.reset)
