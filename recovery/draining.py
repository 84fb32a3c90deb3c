"""Whether this worker has been told to stop. Long work asks between its parts, and hands itself back."""

import mmap
import threading

# Shared memory, mapped before the pool forks: only the parent gets SIGTERM, and a lock could be inherited.
_flag = mmap.mmap(-1, 1)


def draining() -> bool:
    return bool(_flag[0])


def is_shutdown(error: BaseException) -> bool:
    """Whether a signal raised it to end this process. Signals reach only the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    return isinstance(error, SystemExit | KeyboardInterrupt) and draining() and on_main


def set_draining(value: bool = True) -> None:
    _flag[0] = value
