"""The futures and tasks of a flow's event loop. A task notes whether its effects' results are taken."""

import asyncio
import sys
from collections.abc import Collection, Generator
from contextvars import Context
from typing import Any

from recovery.base.compat import discards_awaited
from recovery.runs.branch import BRANCH
from recovery.runs.history import Record
from recovery.runs.stuck import project_line

# These read a result that the flow may never get: a gather, if it is cancelled, and the wake-up of an await.
_MAY_DROP = ("gather.", "FlowLoop._run_handle")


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
        self._dropped, self._is_read = loop.dropped_effects, False

    @property
    def branch_path(self) -> str:
        branch = self.context[BRANCH]
        assert branch
        return branch.path

    def add_effects(self, effects: Collection[Record]) -> None:
        task: FlowTask | None = self
        while effects and task:
            task.effects.extend(effects)
            task = task.starter

    def cancel(self, msg: Any = None) -> bool:
        if super().cancel(msg):
            return True
        self.drop_result()
        return False

    def drop_result(self) -> None:
        """The flow has given up on this task, which has finished already."""
        if self.effects and not (self._is_read or self.cancelled() or self.exception()):
            self._dropped.add(self, self.effects)

    def result(self) -> Any:
        value, self._is_read = super().result(), True
        if not sys._getframe(1).f_code.co_qualname.startswith(_MAY_DROP):
            self._dropped.take(self)
        return value

    def __await__(self) -> Generator[Any, None, Any]:
        yield from super().__await__()
        if self in self._dropped and discards_awaited(sys._getframe(1)):  # it only waits for the cancel
            return super().result()
        return self.result()
