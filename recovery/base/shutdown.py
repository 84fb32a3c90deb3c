"""Whether this worker has been told to stop. Long work checks between its parts, and requeues itself."""

import mmap
import threading
from collections.abc import Callable

# Shared memory, mapped before the pool forks: only the parent gets SIGTERM, and a lock could be inherited.
_flag = mmap.mmap(-1, 1)


def draining() -> bool:
    return bool(_flag[0])


# Further errors that are not the flow's. `bide.testing` adds those that are meant for the test.
INTERRUPTS: list[Callable[[BaseException], bool]] = []


def is_interrupt(error: BaseException) -> bool:
    """Whether the error is meant to stop this process, not a run. Signals reach only the main thread."""
    if threading.current_thread() is not threading.main_thread():
        return False
    shutdown = isinstance(error, SystemExit | KeyboardInterrupt) and draining()
    return shutdown or any(matches(error) for matches in INTERRUPTS)


def set_draining(value: bool = True) -> None:
    _flag[0] = value


def unshare_draining() -> None:
    """Give this process a flag of its own. For a fork that is to be a worker, not a part of one."""
    global _flag
    _flag = mmap.mmap(-1, 1)
