"""Long polls pass through Django in turns.

Thousands may arrive or end together. Let through at once, they would take every database connection, and
most of the processor, from the requests that do not wait.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

_TURNS = 4
_TURNS_OF_ONE_LINE = 2
_TURN_SECONDS = 0.25  # after which a slow pass goes on, but no longer keeps the next one back
_BACKLOG = 100  # polls in line, past which they go one by one and give way to other requests
_HEAD_START_SECONDS = 0.05


class Turns:
    """Each caller has two lines, so its burst delays no other caller, nor its own polls that have news."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_TURNS)
        self._lines: WeakValueDictionary[tuple[bytes, bool], asyncio.Semaphore] = WeakValueDictionary()
        self._in_line = 0
        self._one_by_one = asyncio.Lock()
        self._other_ended, self._head_start_until = asyncio.Event(), 0.0

    @contextmanager
    def other_request(self) -> Iterator[None]:
        ended = self._other_ended = asyncio.Event()
        self._head_start_until = time.monotonic() + _HEAD_START_SECONDS
        try:
            yield
        finally:
            ended.set()

    async def take(self, caller: bytes, work: Callable[[], Coroutine[Any, Any, None]], *, news: bool) -> None:
        line = self._lines.setdefault((caller, news), asyncio.Semaphore(_TURNS_OF_ONE_LINE))
        self._in_line += 1
        try:
            async with line, self._giving_way(news), self._turns:
                working = asyncio.create_task(work())
                await asyncio.wait([working], timeout=_TURN_SECONDS)
        finally:
            self._in_line -= 1
        await working

    @asynccontextmanager
    async def _giving_way(self, news: bool) -> AsyncIterator[None]:
        if news or self._in_line <= _BACKLOG:
            yield
            return
        async with self._one_by_one:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._head_start_until - time.monotonic()):
                    await self._other_ended.wait()
            yield
