"""The event loop of an async flow. It is one fiber of the pass, and has no I/O and no clock.

Each awaited call runs in a fiber of its own, and each timer is a recorded wait. So the scheduler that orders
a plain flow's branches orders tasks too.
"""

import asyncio
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from types import FrameType
from typing import Any, NoReturn, TypeVar

from recovery.base.compat import (
    as_current_task,
    as_running_loop,
    between_tasks,
    errors_of_group,
    running_loop,
)
from recovery.errors import Misuse, describe
from recovery.ids import time_of
from recovery.models import CallState
from recovery.runs import halts
from recovery.runs.branch import BRANCH, Branch, current_branch
from recovery.runs.calls import wait_for
from recovery.runs.context import CURRENT_RUN, FLOW_LOOP, isolated_context
from recovery.runs.fibers import Ending, new_fiber
from recovery.runs.loop_tasks import FlowTask, new_future
from recovery.runs.monitor import monitored, unmonitored
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replay import Replay
from recovery.runs.scheduler import Fiber, Lane
from recovery.runs.siblings import hide_behind_first
from recovery.runs.stuck import SwallowedHalts, project_line
from recovery.runs.waits import TIMEOUT, TIMER

T = TypeVar("T")

_LOOP = "event loop"
_FOREVER = timedelta(days=365 * 1000).total_seconds()


@dataclass(eq=False)
class _Handle:
    callback: Callable[[], object]
    context: Context
    due: float = 0
    on_cancel: Callable[[], object] = lambda: None
    is_cancelled: bool = False

    def cancel(self) -> None:
        self.is_cancelled = True
        self.on_cancel()

    def cancelled(self) -> bool:
        return self.is_cancelled

    def when(self) -> float:
        return self.due


class FlowLoop:
    """The part of `asyncio.AbstractEventLoop` that can be replayed. The rest fails the run."""

    def __init__(self, replay: Replay) -> None:
        self.numbers, self.outer_loop = itertools.count(1), running_loop()
        self._replay, self._scheduler = replay, replay.scheduler
        self.dropped_effects = replay.dropped_effects
        self._ready: deque[_Handle] = deque()
        self._tasks: dict[FlowTask, None] = {}
        self._not_awaited: dict[object, tuple[Coroutine[Any, Any, Any], RunWarning]] = {}
        self._time = time_of(replay.lease.run_id).timestamp()
        self._is_asleep = False
        self._fiber = new_fiber(Branch(replay), self._run, Ending.unwrap)
        self._scheduler.start([self._fiber])

    def _run(self) -> None:
        try:
            self._run_until(lambda: False)
        except halts.Halt:
            self._fiber.halted = True
            with as_running_loop(self):
                self._unwind_tasks()
            raise

    def _run_until(self, done: Callable[[], bool]) -> None:
        while True:
            with as_running_loop(self):
                while self._ready:
                    self._run_handle(self._ready.popleft())
            if done():
                return
            self._is_asleep = True
            self._scheduler.sleep()
            self._is_asleep = False

    def _run_handle(self, handle: _Handle) -> None:
        try:
            if not handle.is_cancelled:
                handle.context.run(handle.callback)
        except Exception as error:
            self.call_exception_handler({"exception": error})
        except (SystemExit, KeyboardInterrupt):
            pass  # its task has ended with it
        if self._replay.aborted or self._fiber.halted:
            self._replay.raise_if_halted()

    def _unwind_tasks(self) -> None:
        """End the tasks now, or the garbage collector would run their `finally` blocks outside the flow."""
        while self._tasks:
            task, _ = self._tasks.popitem()
            coroutine: Any = task.get_coro()
            self._fiber.swallowed = SwallowedHalts()
            with suppress(BaseException), as_current_task(task):
                while not task.done():
                    task.context.run(coroutine.throw, halts.Parked())
                    with suppress(halts.Halt):
                        self._replay.raise_if_halted()  # which gives up on one that keeps swallowing it
        for coroutine, _ in self._not_awaited.values():
            coroutine.close()
        self._ready.clear()

    # What the engine calls

    @unmonitored
    def run_until_complete_in(self, branch: Branch, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine as the calling fiber's branch, and suspend the fiber until it has ended."""
        fiber, task = self._scheduler.current, self._start_task(coroutine, branch, None, isolated_context())
        fiber.runs_a_task = True
        task.add_done_callback(lambda _: self._scheduler.wake(fiber, first=True))
        self._wait_until(task.done, task.cancel)
        fiber.effects.update(dict.fromkeys(task.effects))
        if fiber.cancelled:  # Bide takes the result here, so the flow has yet to
            fiber.late_effects.extend(self.dropped_effects.take(task))
        result: T = task.result()
        return result

    def _wait_until(self, done: Callable[[], bool], cancel: Callable[[], object]) -> None:
        while not done():
            if self._scheduler.current.cancelled:
                cancel()
            self._scheduler.sleep(interruptible=not self._scheduler.current.cancelled)

    @unmonitored
    def shut_down(self, how: str | None) -> None:
        """Cancel the tasks that the flow has left running, and wait for them, as `asyncio.run` does.

        `how` completes "The flow …", and is None if the flow has raised.
        """
        for coroutine, warning in self._not_awaited.values():
            if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                self._replay.warnings.add(warning)
        if self._scheduler.current is self._fiber:  # the body's task is starting over, with all that it got
            self.dropped_effects.take(asyncio.current_task())
        forgotten = [task for task in self._tasks_of_branches() if not task.cancelling()]
        if how:
            self._replay.check_dropped_effects(how)
            for task in forgotten:
                said = (
                    "The flow ended before this task did, so it was cancelled, all but an effect that had "
                    "begun. Await it, or cancel it."
                )
                self._replay.warnings.add(RunWarning("not_awaited", said, *task.made_at))
        while tasks := self._tasks_of_branches():
            self._cancel_and_wait(tasks)
        if how:  # an effect that the flow had cancelled may have ended only now
            self._replay.check_dropped_effects(how, unless_in=[task.branch_path for task in forgotten])

    def _tasks_of_branches(self) -> list[FlowTask]:
        """All but the body's own, which is still running if it starts over."""
        return [task for task in self._tasks if task.branch_path and not task.done()]

    def _cancel_and_wait(self, tasks: list[FlowTask]) -> None:
        fiber, left = self._scheduler.current, set(tasks)

        def ended(task: FlowTask) -> None:
            left.remove(task)
            if not left:
                self._scheduler.wake(fiber)

        for task in tasks:
            task.add_done_callback(ended)
            task.cancel()
        if fiber is self._fiber:  # the body's task is starting over on the loop's own stack
            with between_tasks(), monitored():
                self._run_until(lambda: not left)
        else:
            self._scheduler.sleep()

    def twin(self, call: Callable[[], T], name: str) -> Coroutine[Any, Any, T]:
        key, (file, line) = object(), project_line(sys._getframe())
        said = f"The flow never awaited {name}.aio(…), so that call was not made. Put `await` before it."
        coroutine = self._await_call(key, self._replay.traced(call))
        self._not_awaited[key] = coroutine, RunWarning("not_awaited", said, file, line)
        return coroutine

    async def _await_call(self, key: object, call: Callable[[], T]) -> T:
        self._not_awaited.pop(key)
        task, endings, wakeup = asyncio.current_task(), list[Ending](), self.create_future()
        assert isinstance(task, FlowTask)

        def ended(ending: Ending) -> None:
            endings.append(ending)
            if not wakeup.done():
                wakeup.set_result(None)

        fiber, cancel = self._start_fiber(call, ended), None
        while not endings:
            try:
                await wakeup
            except asyncio.CancelledError as error:
                cancel, wakeup = error, self.create_future()
                self._scheduler.cancel(fiber)
        for owner in task.lineage() if fiber.effects else ():
            owner.effects.extend(fiber.effects)
        raised = endings[0].error  # in which case no result of the task's can hold the effects
        self.dropped_effects.add(task if raised is None else fiber, fiber.late_effects)
        if cancel is not None:
            if isinstance(raised, asyncio.CancelledError):
                raise cancel
            if raised and fiber.effect and fiber.effect.state == CallState.FAILED:
                for owner in task.lineage():  # it did not happen, so it is as good as cancelled
                    owner.unseen_errors.append(raised)
                raise cancel
            # Too late for this call, whose outcome the flow must get.
            self.call_soon(self._cancel_again, task)
        result: T = endings[0].unwrap()
        return result

    def _cancel_again(self, task: asyncio.Task[Any]) -> None:
        """Deliver a cancel at the task's next `await`, unless whoever asked for it has taken it back."""
        if not task.cancelling():
            self.dropped_effects.take(task)
        elif task.cancel():
            task.uncancel()
            self.dropped_effects.add(object(), self.dropped_effects.take(task))

    @unmonitored
    def _start_fiber(self, call: Callable[[], Any], ended: Callable[[Ending], object]) -> Fiber:
        self._replay.raise_if_halted()
        fiber = new_fiber(current_branch("An awaited call"), call, ended)
        fiber.lane = Lane()
        self._scheduler.start([fiber])
        return fiber

    def _start_task(self, coroutine: Any, branch: Branch, name: str | None, context: Context) -> FlowTask:
        context.run(BRANCH.set, branch)
        context.run(CURRENT_RUN.set, self._replay.lease)
        context.run(FLOW_LOOP.set, self)
        task = FlowTask(coroutine, self, name, context)
        self._tasks[task] = None
        task.add_done_callback(lambda _: self._tasks.pop(task, None))
        return task

    def refuse_plain_call(self, name: str) -> NoReturn:
        self._forbid(f"An async flow cannot call {name}(…) directly. Write `await {name}.aio(…)`.")

    def _forbid(self, reason: str) -> NoReturn:
        file, line = project_line(sys._getframe())
        self._replay.abort(halts.Forbidden(f"{file}:{line}: {reason}" if file else reason))

    # What asyncio calls

    def create_future(self) -> asyncio.Future[Any]:
        return new_future(self, sys._getframe(1))

    @unmonitored
    def create_task(self, coro: Any, *, name: str | None = None, context: Context | None = None) -> FlowTask:
        branch, callers = current_branch("A task"), self._callers()
        if {"as_completed", "_AsCompletedIterator.__init__"} & callers.keys():
            self._forbid(
                "asyncio.as_completed starts coroutines in no fixed order. Give it tasks: "
                "`[asyncio.create_task(call) for call in calls]`."
            )
        if "wait_for" not in callers:  # which makes no task since Python 3.12, and a run may outlive 3.11
            branch = branch.child(f"{branch.stem('task', 1)}{branch.count('asyncio task')}")
        task = self._start_task(coro, branch, name, isolated_context(context))
        if isinstance(starter := asyncio.current_task(), FlowTask):
            task.starter = starter
        if frame := callers.get("TaskGroup.create_task"):
            task.add_done_callback(partial(self._ended_in_group, frame.f_locals["self"]))
        return task

    def _ended_in_group(self, group: asyncio.TaskGroup, task: FlowTask) -> None:
        if task.effects:
            self.dropped_effects.if_aborted(group, task.drop_result)
        if task.unseen_errors:  # a retry for the group's first error makes these calls again too
            hide_behind_first(self._replay, [*errors_of_group(group)[:1], *task.unseen_errors])

    def _callers(self) -> dict[str, FrameType]:
        """The frames of asyncio's and Bide's that have led here, by their functions' names."""
        frame: FrameType | None = sys._getframe(1).f_back
        found = {}
        while frame and str(frame.f_globals.get("__name__")).startswith(("asyncio.", "recovery.runs.")):
            found[frame.f_code.co_qualname] = frame
            frame = frame.f_back
        return found

    def call_soon(
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> _Handle:
        handle = _Handle(partial(callback, *args), copy_context() if context is None else context)
        self._enqueue(handle)
        return handle

    def _enqueue(self, handle: _Handle) -> None:
        self._ready.append(handle)
        if self._is_asleep:
            self._scheduler.wake(self._fiber)

    @unmonitored
    def call_later(
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> _Handle:
        handle = _Handle(partial(callback, *args), copy_context() if context is None else context)
        handle.due, lasts = self.time() + delay, timedelta(seconds=min(max(delay, 0), _FOREVER))
        name, summary = ("sleep", "a timer") if "sleep" in self._callers() else ("timeout", TIMEOUT)

        def wait() -> None:
            wait_for(TIMER, name, None, summary=summary, due_at=lambda: lasts)

        def ended(ending: Ending) -> None:
            if not isinstance(ending.error, asyncio.CancelledError):
                ending.unwrap()
                self._enqueue(handle)

        handle.on_cancel = partial(self._scheduler.cancel, self._start_fiber(wait, ended))
        return handle

    def call_at(
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> _Handle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def time(self) -> float:
        """When the latest outcome that the flow has seen came about, in seconds since 1970."""
        return max(self._time, self._scheduler.time)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, Exception):
            said = f"A task or a callback raised {describe(error)}, and nothing awaited it."
            self._replay.warnings.add(RunWarning("not_awaited", said))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_") or not hasattr(asyncio.AbstractEventLoop, name):
            raise AttributeError(name)
        return lambda *args, **kwargs: self._forbid(
            f"An async flow cannot do I/O or use threads in its body (it called the event loop's {name}). "
            "Move that into a @bide.step, and call the step as `await step.aio(…)`."
        )


def twin_of(call: Callable[[], T], name: str) -> Coroutine[Any, Any, T]:
    """The coroutine for a call of a twin. Plain code may make one too, for `gather` or `map` to run."""
    replay = current_branch(name).replay
    return replay.cached(_LOOP, lambda: FlowLoop(replay)).twin(call, name)


def to_completion(function: Callable[[], Any]) -> Any:
    """Call a branch's function, and run the coroutine that it returns, if it does."""
    if not inspect.iscoroutine(value := function()):
        return value
    branch = current_branch("A coroutine")
    if branch.races:
        value.close()
        raise Misuse("bide.race() takes plain callables. For coroutines, use asyncio.wait or wait_for.")
    loop = branch.replay.cached(_LOOP, lambda: FlowLoop(branch.replay))
    return loop.run_until_complete_in(branch, value)


def run_body(replay: Replay, function: Callable[[], Any]) -> Any:
    """Call a flow's function, plain or async, and end the tasks that it leaves behind."""
    how = None
    try:
        value, how = to_completion(function), "finished"
        return value
    finally:
        end_tasks(replay, how)


def end_tasks(replay: Replay, how: str | None) -> None:
    """Shut the flow's event loop down, if it has one. `how` is as in `FlowLoop.shut_down`."""
    if (loop := replay.if_cached(_LOOP)) and not (replay.aborted or replay.scheduler.current.halted):
        loop.shut_down(how)
