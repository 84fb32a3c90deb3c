"""The scheduler of one pass. It runs a flow's fibers one at a time, in an order that the history fixes.

A fiber is a stack of the flow's code: its body, a branch, or an awaited call. Every fiber that is ready runs
until it is suspended. Then the call with the lowest number, of those that fibers wait on, resumes its fiber.
Whatever else resumes a fiber, such as the end of a thread, lets only Bide's code run. So branches meet the
same shared state on every pass.
"""

import heapq
import itertools
import queue
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NoReturn

from greenlet import getcurrent, greenlet

from recovery.base.compat import outside_event_loop
from recovery.base.threads import countdown
from recovery.models import ENDED, CallState
from recovery.runs.halts import Parked
from recovery.runs.history import Record
from recovery.runs.stuck import SwallowedHalts

# Python would throw an exception into one that it collects, and the flow would swallow that too.
_abandoned: list[greenlet] = []


@dataclass(eq=False)
class Lane:
    """Fibers whose attempts run on threads, beside those of other lanes and one at a time in this one."""

    holder: "Fiber | None" = None
    queue: "deque[_Pause]" = field(default_factory=deque)


class Fiber(greenlet):
    def __init__(self, run: Callable[[], object], context: Context, starter: "Fiber | None") -> None:
        super().__init__(run)
        self.gr_context = context
        self.starter = starter
        self.children: dict[Fiber, None] = {}
        self.lane: Lane | None = starter.lane if starter is not None else None
        # Each race that it is in, outermost first, with the result that says that it has won.
        self.races: Sequence[tuple[Record, str]] = starter.races if starter is not None else ()
        self.cancelled: bool = starter is not None and starter.cancelled
        self.halted = False  # it is being unwound, so each of its calls raises
        self.pause: _Pause | None = None
        self.swallowed = SwallowedHalts()
        self.effect: Record | None = None  # the latest that it has called
        self.runs_a_task = False  # whose calls are made in other fibers, which a cancel reaches later
        self.effects: dict[Record, None] = {}  # those that have succeeded in it, or in its ended branches
        # Those, in it or under it, whose results a cancel may keep from the flow.
        self.late_effects: list[Record] = starter.late_effects if starter is not None else []

    @property
    def has_lost(self) -> bool:
        """Whether the history says that it loses a race. It may only replay what it did before that."""
        return any(race.state is not None and race.result != won for race, won in self.races)

    @property
    def has_turn(self) -> bool:
        return self.lane is not None and self.lane.holder is self

    @property
    def awaits_an_effect(self) -> bool:
        return self.effect is not None and self.effect.state not in (*ENDED, CallState.WITHDRAWN)

    def family(self) -> "list[Fiber]":
        """It and the fibers under it, each after those that it started."""
        return [*(fiber for child in self.children for fiber in child.family()), self]


@dataclass(eq=False)
class _Pause:
    """One suspension of a fiber. Queues keep it after it is over, and pass over it then."""

    fiber: Fiber
    interruptible: bool = False  # by a cancel
    countdown: Iterator[float] = field(default_factory=lambda: iter(()))  # of its timeout
    until: float = 0  # when to go on with that

    def has_overrun(self) -> bool:
        if self.until <= time.monotonic():
            if (pause := next(self.countdown, None)) is None:
                return True
            self.until = time.monotonic() + pause
        return False

    @property
    def is_over(self) -> bool:
        return self.fiber.pause is not self


class Scheduler:
    def __init__(self, most_threads: int) -> None:
        self.fibers: dict[Fiber, None] = {}
        self.waiting: dict[Record, _Pause] = {}
        self.waiting_kinds: Counter[str] = Counter()
        self.threads: set[_Pause] = set()
        self.position = 0  # the number of the call that last resumed a fiber
        self.time = 0.0  # when the latest outcome that has resumed a fiber came about
        self._most_threads = most_threads
        self._ready: deque[Fiber] = deque()
        self._settled: list[tuple[int, int, Record, _Pause]] = []
        self._turns: deque[_Pause] = deque()
        self._deferred: deque[_Pause] = deque()
        self._cancelled: set[Fiber] = set()  # only those that may have an effect under way
        self._held_back: deque[_Pause] = deque()
        self._ended: queue.SimpleQueue[_Pause] = queue.SimpleQueue()
        self._alone: _Pause | None = None  # while it lasts, no other fiber may run the flow's code
        self._sequence = itertools.count()
        self._profiler: Any = None

    # What fibers call

    @property
    def current(self) -> Fiber:
        fiber = getcurrent()
        assert isinstance(fiber, Fiber)
        return fiber

    def start(self, fibers: Sequence[Fiber], *, first: bool = False) -> None:
        for fiber in fibers:
            self.fibers[fiber] = None
            if fiber.starter is not None:
                fiber.starter.children[fiber] = None
        if first:
            self._ready.extendleft(reversed(fibers))
        else:
            self._ready.extend(fibers)

    def sleep(self, *, interruptible: bool = False) -> None:
        """Suspend until `wake`."""
        self._suspend(_Pause(self.current, interruptible))

    def wake(self, fiber: Fiber, *, first: bool = False) -> None:
        if fiber.pause:
            fiber.pause = None
            (self._ready.appendleft if first else self._ready.append)(fiber)

    def stop(self) -> NoReturn:
        """Suspend for the rest of the pass."""
        while True:
            self.sleep()

    def wait_for(self, record: Record) -> None:
        """Suspend until the call has settled and is next in order, or until a cancel."""
        pause = self.waiting[record] = _Pause(self.current, interruptible=True)
        self.waiting_kinds[record.kind] += 1
        self.offer(record)
        try:
            self._suspend(pause)
        finally:
            del self.waiting[record]
            self.waiting_kinds[record.kind] -= 1

    def offer(self, record: Record) -> None:
        """Put a call in order, if it has settled and a fiber waits for it."""
        if record.rank is not None and (pause := self.waiting.get(record)):
            heapq.heappush(self._settled, (record.rank, next(self._sequence), record, pause))

    @property
    def has_others_to_resume(self) -> bool:
        return bool(self._ready or self._settled)

    def defer(self, *, first: bool = False) -> bool:
        """Let the other fibers go as far as they can. False if none could, so it was not suspended."""
        if not (self.has_others_to_resume or self._turns or self._deferred or self.threads):
            return False
        pause = _Pause(self.current)
        (self._deferred.appendleft if first else self._deferred.append)(pause)
        self._suspend(pause)
        return True

    def outlast_cancelled_effects(self) -> bool:
        """Suspend until no cancelled fiber awaits an effect, or until a cancel. False if not suspended."""
        if not self._cancelled or self.current.cancelled:
            return False
        self._held_back.append(pause := _Pause(self.current, interruptible=True))
        self._suspend(pause)
        return True

    @contextmanager
    def turn(self, *, interruptible: bool) -> Iterator[bool]:
        """Hold the fiber's lane, once the history is replayed and a thread is free. False if cancelled."""
        fiber = self.current
        assert fiber.lane
        self._turns.append(pause := _Pause(fiber, interruptible))
        try:
            self._suspend(pause)
            yield fiber.has_turn
        finally:
            if fiber.has_turn:
                fiber.lane.holder = None
            self._dequeue(fiber.lane)

    def wait_for_thread(self, done: Future[Any], seconds: float, *, interruptible: bool) -> None:
        """Suspend until then. A fiber that has no turn keeps the others from the flow's code meanwhile."""
        fiber = self.current
        pause = _Pause(fiber, interruptible, countdown(seconds))
        self.threads.add(pause)
        if not fiber.has_turn:
            self._alone = pause
        done.add_done_callback(lambda _: self._ended.put(pause))
        try:
            self._suspend(pause)
        finally:
            self.threads.remove(pause)
            if self._alone is pause:
                self._alone = None

    def cancel(self, fiber: Fiber) -> None:
        for member in fiber.family():
            member.cancelled = True
            if member in self.fibers and (member.effect or member.runs_a_task):
                self._cancelled.add(member)
            if member.pause and member.pause.interruptible:
                self.wake(member)

    def halt(self, fibers: Sequence[Fiber]) -> None:
        """Have these unwound, in this order and before anything else runs."""
        for fiber in reversed(fibers):
            fiber.halted = True
            self.wake(fiber, first=True)

    def abandon(self) -> NoReturn:
        """Leave the calling fiber for good, since it cannot be unwound."""
        fiber = self.current
        _abandoned.append(fiber)
        self._forget(fiber)
        while True:
            self._switch_out(fiber)

    def _suspend(self, pause: _Pause) -> None:
        fiber = pause.fiber
        if not fiber.halted:
            fiber.pause = pause
            self._switch_out(fiber)
        if fiber.halted:
            raise Parked

    def _switch_out(self, fiber: Fiber) -> None:
        """Switch to the pass. Set aside the profile function and the running loop, which are the thread's."""
        assert fiber.parent is not None
        if (own := sys.getprofile()) is not self._profiler:
            sys.setprofile(self._profiler)
        with outside_event_loop():
            fiber.parent.switch()
        if own is not self._profiler:
            sys.setprofile(own)

    def _dequeue(self, lane: Lane) -> None:
        while lane.holder is None and lane.queue:
            if not (pause := lane.queue.popleft()).is_over:
                self._turns.appendleft(pause)
                return

    # What the pass calls, from outside any fiber

    @property
    def is_held(self) -> bool:
        return self._alone is not None

    def resume_next(self) -> bool:
        """Resume the fiber that is next in the history's order. False if there is none."""
        while self._ready:
            if (fiber := self._ready.popleft()) in self.fibers:
                return self._resume(fiber)
        while self._settled:
            rank, _, record, pause = heapq.heappop(self._settled)
            if record.rank == rank and not pause.is_over:
                record.reached, self.position = True, rank
                if record.state in ENDED and record.settled_at:
                    self.time = max(self.time, record.settled_at.timestamp())
                return self._resume(pause.fiber)
        return False

    def give_turn(self) -> bool:
        while self._turns and len(self.threads) < self._most_threads:
            pause = self._turns.popleft()
            lane = pause.fiber.lane
            assert lane
            if pause.is_over:
                continue
            if lane.holder is None:
                lane.holder = pause.fiber
                return self._resume(pause.fiber)
            lane.queue.append(pause)
        return False

    def resume_deferred(self) -> bool:
        while self._deferred:
            if not (pause := self._deferred.popleft()).is_over:
                return self._resume(pause.fiber)
        return False

    def resume_held_back(self) -> bool:
        while self._held_back and not any(fiber.awaits_an_effect for fiber in self._cancelled):
            if not (pause := self._held_back.popleft()).is_over:
                return self._resume(pause.fiber)
        return False

    def wait_for_a_thread(self, seconds: float) -> None:
        """Block until `collect_thread` has one to collect, or this time has passed."""
        overruns_in = min(pause.until for pause in self.threads) - time.monotonic()
        with suppress(queue.Empty):
            self._ended.put(self._ended.get(timeout=max(min(seconds, overruns_in), 0)))

    def collect_thread(self) -> bool:
        """Resume a fiber whose thread has ended or overrun. False if there is none."""
        while not self._ended.empty():
            if not (pause := self._ended.get()).is_over:
                return self._resume(pause.fiber)
        return any(self._resume(pause.fiber) for pause in self.threads if pause.has_overrun())

    def resume_interrupted(self) -> None:
        """Resume at once the fibers whose wait for a thread has been interrupted."""
        for pause in [pause for pause in self.threads if pause.is_over]:
            self._resume(pause.fiber)

    def unwind(self) -> None:
        """Raise `Parked` in every fiber, the youngest first."""
        while self.fibers:
            youngest_first = list(reversed(self.fibers))
            for fiber in youngest_first:
                fiber.halted = True
            for fiber in youngest_first:
                self._resume(fiber)

    def _resume(self, fiber: Fiber) -> bool:
        fiber.pause, self._profiler = None, sys.getprofile()
        if fiber or not fiber.halted:  # a greenlet is false until it has begun
            fiber.parent = getcurrent()
            fiber.switch()
        if not fiber:
            self._forget(fiber)
        return True

    def _forget(self, fiber: Fiber) -> None:
        self.fibers.pop(fiber, None)
        self._cancelled.discard(fiber)
        if fiber.starter is not None:
            fiber.starter.children.pop(fiber, None)
