"""The processes that a worker forks as it starts, before it has a thread or a connection to pass on."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import structlog

log = structlog.get_logger(__name__)


def fork(work: Callable[[], object]) -> int:
    """Do the work in a child process, which stays in the worker's process group. Returns its id."""
    _flush()
    if pid := os.fork():
        return pid
    # These are meant for the worker, which drains. Subprocesses would inherit SIG_IGN.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        work()
    except BaseException as error:
        log.error("a process of this worker failed", exc_info=error)
        exit_now(1)
    exit_now(0)


def exit_now(status: int) -> NoReturn:
    """End this process, without waiting for its threads or running its parent's exit handlers."""
    try:
        _flush()
    finally:
        os._exit(status)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
