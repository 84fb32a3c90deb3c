"""The futures and tasks of a flow's event loop. A task notes whether its effects' results are taken."""

import asyncio
import sys
from collections.abc import Generator, Iterator
from contextvars import Context
from typing import Any

from recovery.base.compat import discards_awaited, finished_in_cancelled_gather
from recovery.runs.branch import BRANCH
from recovery.runs.history import Record
from recovery.runs.stuck import project_line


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

    def cancel(self, msg: Any = None) -> bool:
        for task in finished_in_cancelled_gather(sys._getframe(1), self):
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
        value, reader = super().result(), sys._getframe(1).f_code.co_qualname
        if reader.startswith("gather."):  # which drops it, if it or a gather around it is cancelled
            self._is_gathered = True
        elif reader != "FlowLoop._run_handle":  # which only wakes an await
            self._is_read = True
            self._dropped.take(self)
        return value

    def __await__(self) -> Generator[Any, None, Any]:
        reader = asyncio.current_task()
        assert reader
        cancels = reader.cancelling()
        yield from super().__await__()
        if reader.cancelling() > cancels:  # the cancel was the reader's, which it has passed on
            self._dropped.add(reader, self._dropped.take(self))
            self.get_loop().call_soon(self._release_unless_cancelled, reader)
        elif self in self._dropped and discards_awaited(sys._getframe(1)):  # it only waits for the cancel
            return super().result()
        return self.result()

    def _release_unless_cancelled(self, reader: asyncio.Task[Any]) -> None:
        if not reader.cancelling():
            self._dropped.take(reader)
