"""Waiting in an event loop for rows to change. The waiters share their queries, and none has a thread."""

import asyncio
import contextvars
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import structlog
from django.db import connection

from recovery.deadlines.pubsub import recheck_seconds
from recovery.deadlines.subscription import subscription
from recovery.errors import redact

log = structlog.get_logger(__name__)

# Given some ids, those that are still to be waited for. Waiters with the same function share a query.
Pending = Callable[[list[Any]], Iterable[Any]]

_IDS_PER_QUERY = 500
_OF_LOOP: dict[asyncio.AbstractEventLoop, "Waiters"] = {}


class Awaited(NamedTuple):
    pending: Pending
    id: Hashable  # a row's id, or a position in a stream
    subject: object  # what is published when the row may have changed


class Waiters:
    """The waiters of one event loop. A pub/sub message is only a hint: a wait ends when the row says so."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, Awaited] = {}
        self._hinted: set[asyncio.Event] = set()
        self._has_hints = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    @classmethod
    def of_this_loop(cls) -> "Waiters":
        for loop in [loop for loop in _OF_LOOP.copy() if loop.is_closed()]:
            _OF_LOOP.pop(loop, None)
        return _OF_LOOP.setdefault(asyncio.get_running_loop(), cls())

    async def wait(self, awaited: Awaited, seconds: float, over: asyncio.Event) -> None:
        """Wait for `over`, or for so many seconds. It is set once the row is no longer pending."""
        loop = asyncio.get_running_loop()
        self._waiting[over] = awaited
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_while_wanted(), context=contextvars.Context())
        try:
            with subscription.listening(awaited.subject, lambda: loop.call_soon_threadsafe(self._hint, over)):
                self._hint(over)  # for what was published before it listened
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await over.wait()
        finally:
            del self._waiting[over]
            self._hinted.discard(over)

    def _hint(self, waiter: asyncio.Event) -> None:
        if waiter in self._waiting:
            self._hinted.add(waiter)
            self._has_hints.set()

    async def _read_while_wanted(self) -> None:
        read_all_at = time.monotonic()
        while self._waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(read_all_at + recheck_seconds() - time.monotonic()):
                    await self._has_hints.wait()
            self._has_hints.clear()
            chosen, self._hinted = self._hinted, set()
            if time.monotonic() >= read_all_at + recheck_seconds():
                chosen, read_all_at = set(self._waiting), time.monotonic()
            if chosen:
                await self._read({waiter: self._waiting[waiter] for waiter in chosen})

    async def _read(self, chosen: dict[asyncio.Event, Awaited]) -> None:
        try:
            ended = await asyncio.to_thread(_ended, list(chosen.values()))
        except Exception as error:  # they wait on, so a short outage ends no wait
            log.warning("could not read what requests wait for", error=redact(error))
            return
        for waiter, awaited in chosen.items():
            if awaited.id in ended[awaited.pending]:
                waiter.set()


def _ended(rows: list[Awaited]) -> dict[Pending, set[Hashable]]:
    ended: dict[Pending, set[Hashable]] = defaultdict(set)
    for row in rows:
        ended[row.pending].add(row.id)
    try:
        for pending, ids in ended.items():
            asked = list(ids)
            for start in range(0, len(asked), _IDS_PER_QUERY):
                ids.difference_update(pending(asked[start : start + _IDS_PER_QUERY]))
    finally:
        connection.close()
    return ended
