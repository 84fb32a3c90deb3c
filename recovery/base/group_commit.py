"""Group commit: the writes that a process's threads make at about the same time share one transaction.

Each thread still waits until its own write has committed. The first to come leads: it writes for all who
have come by then, and hands the lead to one who has come since. A lone thread waits for nobody.
"""

import threading
from _thread import LockType
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Write = TypeVar("Write")

# Threads that have just committed together soon write again, so a leader gives them this long to join.
PATIENCE_SECONDS = 0.002


def _taken() -> LockType:
    """A lock to wait on until another thread releases it, which is much cheaper than an `Event`."""
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(slots=True)
class _Member(Generic[Write]):
    write: Write
    thread: int = field(default_factory=threading.get_ident)
    called: LockType = field(default_factory=_taken)  # once its write has been tried, or it is to lead
    leads: bool = False


class GroupCommit(Generic[Write]):
    def __init__(self, commit: Callable[[Sequence[Write]], None]) -> None:
        """`commit` leaves each write's outcome on it. It is never called twice at once."""
        self._commit = commit
        self._lock = threading.Lock()
        self._waiting: list[_Member[Write]] = []
        self._has_leader = False
        self._expected: set[int] = set()  # the threads of the last group that have not come back
        self._all_back: LockType | None = None

    def submit(self, write: Write) -> None:
        """Return once the write has been tried."""
        member = _Member(write)
        with self._lock:
            self._waiting.append(member)
            self._came_back(member.thread)
            is_first, self._has_leader = not self._has_leader, True
        if not is_first:
            member.called.acquire()
        if is_first or member.leads:
            self._lead()

    def leave(self) -> None:
        """This thread has no more to write for now, so nobody should wait for it."""
        with self._lock:
            self._came_back(threading.get_ident())

    def _came_back(self, thread: int) -> None:
        self._expected.discard(thread)
        if self._all_back and not self._expected:
            self._all_back.release()
            self._all_back = None

    def _lead(self) -> None:
        with self._lock:
            all_back = self._all_back = _taken() if self._expected else None
        if all_back:
            all_back.acquire(timeout=PATIENCE_SECONDS)
        with self._lock:
            group, self._waiting, self._all_back = self._waiting, [], None
        try:
            self._commit([member.write for member in group])
        finally:
            with self._lock:
                self._expected, self._has_leader = {member.thread for member in group}, bool(self._waiting)
                if self._waiting:
                    self._waiting[0].leads = True
                    self._waiting[0].called.release()
            for member in group[1:]:
                member.called.release()
