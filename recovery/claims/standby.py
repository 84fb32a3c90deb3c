"""The standby: a process beside a worker that renews its claims while a step keeps the GIL from it.

Each process of the worker announces its claims on one pipe as it takes them, renews them and lets them go.
The standby renews only a claim whose announcement is overdue, so as a rule it runs no SQL.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil
import structlog

from recovery.base.conf import conf
from recovery.claims import heartbeat

log = structlog.get_logger(__name__)

_OVERDUE = 1.25  # periods. A deadline is first looked at after two.
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


class _Pipe:
    end: int | None = None  # outside a worker there is none


def use_pipe(end: int) -> None:
    """Announce claims here, in this process and in those that are forked from it."""
    os.set_blocking(end, False)
    _Pipe.end = end


def _announce(period: float, name: str) -> None:
    if _Pipe.end is not None:
        with suppress(OSError):  # without its standby, a worker still renews whenever it has the GIL
            os.write(_Pipe.end, f"{os.getpid()} {period} {name}\n".encode())


@contextmanager
def renewed(name: str, period: float, renew: Callable[[str], bool]) -> Iterator[None]:
    """Have `renew(name)` called while the block runs, by this process or else by its standby."""

    def announce_and_renew() -> bool:
        _announce(period, name)
        if not (held := renew(name)):
            _announce(0, name)
        return held

    _announce(period, name)
    try:
        with heartbeat.every(period, announce_and_renew):
            yield
    finally:
        _announce(0, name)


@dataclass
class _Announced:
    pid: int
    period: float
    covered: float = 0  # the seconds for which the standby has renewed it


class Standby:
    """Reads the pipe. It ends when every process of the worker has closed that."""

    def __init__(self, pipe: int, renew: Callable[[str], bool]) -> None:
        self._pipe, self._renew = pipe, renew
        self._watched: dict[str, ExitStack] = {}
        self._lock = threading.Lock()

    def run(self) -> None:
        rest = b""
        while data := os.read(self._pipe, 1 << 16):
            *lines, rest = (rest + data).split(b"\n")
            # Most claims come and go within one read, and only the last word on each counts.
            said = (line.decode().split(" ", 2) for line in lines)
            for name, (pid, period) in {name: (pid, period) for pid, period, name in said}.items():
                self._watch(name, _Announced(int(pid), float(period)))
            time.sleep(0.02)

    def _watch(self, name: str, claim: _Announced) -> None:
        with self._lock:
            if watched := self._watched.pop(name, None):
                watched.close()
            if claim.period:
                self._watched[name] = ExitStack()
                self._watched[name].enter_context(self._covered(name, claim))

    def _covered(self, name: str, claim: _Announced) -> AbstractContextManager[None]:
        return heartbeat.every(claim.period, lambda: self._cover(name, claim), first=claim.period * _OVERDUE)

    def _cover(self, name: str, claim: _Announced) -> bool:
        if claim.covered >= conf().stall_timeout.total_seconds():
            log.error("killing a worker process that has stalled for BIDE_STALL_TIMEOUT", pid=claim.pid)
            with suppress(ProcessLookupError):
                os.kill(claim.pid, signal.SIGKILL)
        elif _is_running(claim.pid) and self._renew(name):
            claim.covered += claim.period
            return True
        self._watch(name, _Announced(claim.pid, 0))  # if it was frozen, it announces the claim as it thaws
        return False


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() not in _NOT_RUNNING
    except psutil.Error:
        return False
