"""In a burst of runs, a thread that finds none due stays for a moment, and a sibling wakes it.

That is many times cheaper than a Celery message for each thread. They run no SQL meanwhile.
"""

import threading
from collections import deque

from recovery.base.this_worker import this_worker

STAY_SECONDS = 0.05

_lock = threading.Lock()
_idle: deque[threading.Event] = deque()


def stay() -> bool:
    """Whether a sibling has woken this thread, which must then claim. One thread is left to take messages."""
    woken = threading.Event()
    with _lock:
        if len(_idle) >= this_worker.threads - 1:
            return False
        _idle.append(woken)
    woken.wait(STAY_SECONDS)
    with _lock:
        if not woken.is_set():
            _idle.remove(woken)
        return woken.is_set()


def wake(count: int) -> int:
    """Wake so many idle threads, or as many as there are, and return how many."""
    if not (_idle and count):
        return 0
    with _lock:
        woken = [_idle.pop() for _ in range(min(count, len(_idle)))]
        for thread in woken:
            thread.set()
    return len(woken)
