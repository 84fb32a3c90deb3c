"""Whether this worker has been told to stop. Long work asks between its parts, and hands itself back."""

import mmap

# Shared memory, mapped before the pool forks: only the parent gets SIGTERM, and a lock could be inherited.
_flag = mmap.mmap(-1, 1)


def draining() -> bool:
    return bool(_flag[0])


def set_draining(value: bool = True) -> None:
    _flag[0] = value
