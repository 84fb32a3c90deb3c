"""The futures and tasks of a flow's event loop. A task notes whether its effects' results are taken."""

import asyncio
import sys
from collections.abc import Generator, Iterator
from contextvars import Context
from types import FrameType
from typing import Any

from recovery.base import compat
from recovery.runs.branch import BRANCH
from recovery.runs.history import Record
from recovery.runs.stuck import project_line

# They read a result only to wake an await, or to pass it to a `ShieldFuture`.
_RELAYS = ("recovery.runs.event_loop:FlowLoop._run_handle", "asyncio.tasks:shield.")


class _Numbered:
    """Hashes a future by its number, so that asyncio's sets have the same order in each pass."""

    number: int

    def __hash__(self) -> int:
        return self.number


class FlowFuture(_Numbered, asyncio.Future[Any]):
    def __init__(self, loop: Any) -> None:
        self.number = next(loop.numbers)
        super().__init__(loop=loop)


class FlowTask(_Numbered, asyncio.Task[Any]):
    def __init__(self, coroutine: Any, loop: Any, name: str | None, context: Context) -> None:
        self.number, self.context = next(loop.numbers), context
        super().__init__(coroutine, loop=loop, name=name or f"Task-{self.number}", context=context)
        self.made_at = project_line(sys._getframe())
        self.starter: FlowTask | None = None
        self.effects: list[Record] = []  # those that have succeeded in it, or in a task that it started
        self.unseen_errors: list[BaseException] = []  # likewise, those of effects that failed once cancelled
        self._dropped, self._is_read, self._is_gathered = loop.dropped_effects, False, False
        self._timed_out_by: FrameType | None = None  # a `wait_for`, which shows a success by not raising
        self._is_bare_call = getattr(coroutine, "__qualname__", "") == "FlowLoop._await_call"

    @property
    def branch_path(self) -> str:
        branch = self.context[BRANCH]
        assert branch
        return branch.path

    def lineage(self) -> "Iterator[FlowTask]":
        """It, the task that started it, and so on."""
        task: FlowTask | None = self
        while task:
            yield task
            task = task.starter

    def uncancel(self) -> int:
        if self in self._dropped:  # the timeout came too late for an effect, so no fallback may rest on it
            compat.unexpire_timeout(sys._getframe(1))
        return super().uncancel()

    def cancel(self, msg: Any = None) -> bool:
        caller = sys._getframe(1)
        if not self.cancelling():
            self._timed_out_by = compat.cancelling_wait_for(caller)
        for task in compat.finished_in_cancelled_gather(caller, self):
            if isinstance(task, FlowTask):
                task.drop_result()
        if super().cancel(msg):
            return True
        if self.effects and not self._is_gathered and self._has_succeeded() and super().result() is not None:
            self.drop_result()
        return False

    def _has_succeeded(self) -> bool:
        return not (self.cancelled() or self.exception())

    def drop_result(self) -> None:
        """The flow has given up on this task, which has finished already.

        One that ran the flow's own code and returned None has nothing to tell: that code had the results.
        """
        is_unread = self.effects and not self._is_read and self._has_succeeded()
        if is_unread and (self._is_bare_call or super().result() is not None):
            self._dropped.add(self, self.effects)

    def result(self) -> Any:
        value = super().result()
        self.note_read(sys._getframe(1))
        return value

    def note_read(self, reader: FrameType, *, by_await: bool = False) -> None:
        name = f"{reader.f_globals.get('__name__')}:{reader.f_code.co_qualname}"
        if name.startswith("asyncio.tasks:gather."):  # which drops it, if it or one around it is cancelled
            self._is_gathered = True
        elif not (name.startswith(_RELAYS) or self._is_only_waited_for(reader, by_await)):
            self._is_read = True
            self._dropped.take(self)

    def _is_only_waited_for(self, reader: FrameType, by_await: bool) -> bool:
        """Whether the flow has cancelled it, and awaits it only to see it end."""
        if self not in self._dropped or reader is self._timed_out_by:
            return False
        return (by_await or compat.is_wait_for(reader)) and compat.discards_awaited(reader)

    def __await__(self) -> Generator[Any, None, Any]:
        reader = asyncio.current_task()
        assert reader
        cancels, was_cancelled = reader.cancelling(), self.cancelling()
        value = yield from super().__await__()
        if was_cancelled and self._is_only_waited_for(sys._getframe(1), by_await=True):
            return value
        if reader.cancelling() > cancels:  # the cancel was the reader's, which it has passed on
            self._dropped.add(reader, self._dropped.take(self))
            self.get_loop().call_soon(self._release_unless_cancelled, reader)
        self.note_read(sys._getframe(1), by_await=True)
        return value

    def _release_unless_cancelled(self, reader: asyncio.Task[Any]) -> None:
        if not reader.cancelling():
            self._dropped.take(reader)


class ShieldFuture(FlowFuture):
    """What `asyncio.shield` returns. Whoever reads it reads the task inside."""

    def __init__(self, loop: Any, inner: "FlowTask | ShieldFuture") -> None:
        super().__init__(loop)
        self.task: FlowTask = inner.task if isinstance(inner, ShieldFuture) else inner

    def result(self) -> Any:
        value = super().result()
        self.task.note_read(sys._getframe(1))
        return value

    def __await__(self) -> Generator[Any, None, Any]:
        value = yield from super().__await__()
        self.task.note_read(sys._getframe(1), by_await=True)
        return value


def new_future(loop: Any, caller: FrameType) -> FlowFuture:
    inner = compat.shielded_in(caller)
    return ShieldFuture(loop, inner) if isinstance(inner, FlowTask | ShieldFuture) else FlowFuture(loop)
