"""Limits on an outside call's total time, and on the bytes that it reads.

A socket's timeout is for one read or write, so a peer that sends a byte now and then never meets it. Here
each read and write gets only the time that is left. `http.py` and the SMTP client are built on this.
"""

import io
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from django.db import connection

from recovery.base.shared_connections import release_connection
from recovery.base.threads import AbandonableThread

T = TypeVar("T")

_PIECE = 64 * 1024
_SLACK_SECONDS = 0.05  # by which a limit may be overrun, to spare a quick call its system calls


class AnswerTooLarge(Exception):
    """No OSError, which a library would report as a lost connection."""


@dataclass
class _Limit:
    ends_at: float
    bytes_left: int


_limit: ContextVar[_Limit] = ContextVar("bide_call_limit")


@contextmanager
def limited(seconds: float, most_bytes: int = 0) -> Iterator[None]:
    """Limit the calls in this block. Inside another such block, the earlier end holds."""
    release_connection()
    ends_at, outer = time.monotonic() + seconds, _limit.get(None)
    token = _limit.set(_Limit(min(ends_at, outer.ends_at) if outer else ends_at, most_bytes))
    try:
        yield
    finally:
        _limit.reset(token)


def seconds_left() -> float:
    """Raises `TimeoutError` if there are none."""
    left = _limit.get().ends_at - time.monotonic()
    if left <= 0:
        raise TimeoutError("timed out")
    return left


def wait_for(work: Callable[[], T], late: Callable[[T], object] | None = None) -> T:
    """Limit work that has no socket to time out, such as looking up a name. Past the limit it runs on."""
    seconds = seconds_left()
    thread = AbandonableThread(partial(copy_context().run, work), "bide-call", late)
    thread.start()
    if not thread.wait(seconds) and thread.abandon():
        raise TimeoutError("timed out")
    return thread.outcome.result()


def within(seconds: float, work: Callable[[], T]) -> T:
    """`wait_for`, for a backend of the project's choice. Raises `TimeoutError` at the limit."""
    if connection.in_atomic_block:  # a test's, which a backend that uses the database must share
        return work()
    with limited(seconds):
        return wait_for(work)


def set_timeout(sock: socket.socket) -> None:
    left, timeout = seconds_left(), sock.gettimeout()
    if timeout is None or not left <= timeout <= left + _SLACK_SECONDS:
        sock.settimeout(left + _SLACK_SECONDS / 2)


def write(sock: socket.socket, send: Callable[[bytes], object], data: bytes) -> None:
    """Pass the data to `send`, which writes to the socket. If that times out, its end was not sent."""
    for start in range(0, len(data), _PIECE):
        set_timeout(sock)
        send(data[start : start + _PIECE])


class _Reader(io.RawIOBase):
    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._file = sock, sock.makefile("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        set_timeout(self._sock)
        count, limit = self._file.readinto(buffer) or 0, _limit.get()
        limit.bytes_left -= count
        if limit.bytes_left < 0:
            raise AnswerTooLarge
        return count

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()
        super().close()


def reader(sock: socket.socket) -> io.BufferedReader:
    """What `sock.makefile("rb")` gives, but each read keeps to the limit of the block that it is made in."""
    return io.BufferedReader(_Reader(sock))
