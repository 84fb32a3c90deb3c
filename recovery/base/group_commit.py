"""Group commit: the writes that a process's threads make at about the same time share one transaction.

Each thread still waits until its own write has committed. The first to come leads: it writes for all who
have come by then, and hands the lead to one who has come since. A lone thread waits for nobody.

A thread is *prompt* if it is back with another write soon after its last. Only such threads are waited for,
so slow steps cost their neighbours nothing.
"""

import threading
import time
from _thread import LockType
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Write = TypeVar("Write")

PATIENCE_SECONDS = 0.005  # from the end of a commit, for its threads to come back
MOST_PASSED_OVER = 3  # commits that a costly write may sit out


def _taken() -> LockType:
    """A lock to wait on until another thread releases it, which is much cheaper than an `Event`."""
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(slots=True, eq=False)
class _Member(Generic[Write]):
    write: Write
    is_costly: bool
    thread: int = field(default_factory=threading.get_ident)
    called: LockType = field(default_factory=_taken)  # once its write has been tried, or it is to lead
    is_prompt: bool = False
    passed_over: int = 0
    is_tried: bool = False


class GroupCommit(Generic[Write]):
    def __init__(self, commit: Callable[[Sequence[Write]], None]) -> None:
        """`commit` leaves each write's outcome on it. It is never called twice at once."""
        self._commit = commit
        self._lock = threading.Lock()
        self._waiting: list[_Member[Write]] = []  # until their writes have been tried. The first leads.
        self._own = threading.local()
        self._committed_at = 0.0
        self._expected: set[int] = set()  # the prompt threads of the last group that have not come back
        self._all_back: LockType | None = None

    def submit(self, write: Write, *, is_costly: bool = False) -> None:
        """Return once the write has been tried.

        A costly write adds much to a commit, and little if the commit has another such. So it may sit out a
        few commits to meet others. Threads that do alike work then fall into step, and stay so.
        """
        member = _Member(write, is_costly)
        member.is_prompt = time.monotonic() < getattr(self._own, "prompt_until", 0)
        with self._lock:
            self._waiting.append(member)
            self._came_back(member.thread)
            if self._waiting[0] is member:
                member.called.release()
        while member.called.acquire() and not member.is_tried:
            self._lead(member)
        self._own.prompt_until = time.monotonic() + PATIENCE_SECONDS

    def leave(self) -> None:
        """This thread has no more to write for now, so nobody should wait for it."""
        with self._lock:
            self._came_back(threading.get_ident())

    def _came_back(self, thread: int) -> None:
        self._expected.discard(thread)
        if self._all_back and not self._expected:
            self._all_back.release()
            self._all_back = None

    def _lead(self, leader: _Member[Write]) -> None:
        group = self._gather()
        try:
            self._commit([member.write for member in group])
        except BaseException:
            group = group if leader in group else [*group, leader]  # it leaves, so it must not lead again
            raise
        finally:
            with self._lock:
                self._waiting = [member for member in self._waiting if member not in group]
                self._expected = {member.thread for member in group if member.is_prompt}
                self._committed_at = time.monotonic()
                if self._waiting:
                    self._waiting[0].called.release()
            for member in group:
                member.is_tried = True
                member.called.release()

    def _gather(self) -> list[_Member[Write]]:
        """Wait for those who are expected, and choose the next commit's members."""
        with self._lock:
            patience = self._committed_at + PATIENCE_SECONDS - time.monotonic()
            all_back = self._all_back = _taken() if self._expected and patience > 0 else None
        if all_back:
            all_back.acquire(timeout=patience)
        with self._lock:
            self._all_back, waiting = None, self._waiting[:]
        costly = [member for member in waiting if member.is_costly]
        others = [member for member in waiting if not member.is_costly]
        if not costly or costly[0].passed_over == MOST_PASSED_OVER:
            return waiting
        if sum(member.is_prompt for member in others) < len(costly):  # most threads would stand idle
            return waiting
        for member in costly:
            member.passed_over += 1
        return others
