"""The handle that `bide.start` returns, and waiting in the caller's process for a run to stop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet

from recovery.base.durations import Duration, parse_duration
from recovery.deadlines import pubsub
from recovery.deadlines.waiters import Awaited, Waiters
from recovery.errors import Gone, Misuse, NotFound, TimedOut
from recovery.models import FINISHED, Run, Status
from recovery.runs.context import in_flow
from recovery.runs.definitions import FLOWS
from recovery.runs.lifecycle import failure_of, follow_continuations
from recovery.runs.output_readers import StreamReader, state_of, without_news
from recovery.runs.twins import awaitable_method, method_with_twin, on_a_thread
from recovery.values import JSON, checked_text

T = TypeVar("T")

STOPPED = (*FINISHED, Status.BLOCKED)


class NoSuchRun(NotFound, Run.DoesNotExist):
    """It is Django's error too, which programs written against release 0.1 catch."""


def _get(runs: QuerySet[Run], run_id: UUID) -> Run:
    for run in runs.filter(id=run_id).order_by():
        return run
    raise NoSuchRun(f"There is no run {run_id}. Its start was rolled back, or it has been pruned.")


def await_stop(run_id: UUID, seconds: float, stops: Iterable[str] = STOPPED) -> Run:
    """The run or its latest continuation, once it has one of these statuses or the time has passed."""
    give_up = time.monotonic() + seconds

    def once_stopped(id: UUID) -> Run:
        pubsub.wait_until(Run.objects.filter(id=id, status__in=stops).exists, id, give_up - time.monotonic())
        return _get(Run.objects.all(), id)

    return follow_continuations(run_id, once_stopped)


def _refuse_in_a_flow() -> None:
    if in_flow():
        raise Misuse("A flow cannot watch another run. Use bide.child() to wait for one.")


def _seconds(timeout: Duration | None) -> float:
    return math.inf if timeout is None else parse_duration(timeout, "timeout").total_seconds()


def _unfinished(ids: list[UUID]) -> Iterable[UUID]:
    return Run.objects.filter(id__in=ids).exclude(status__in=FINISHED).values_list("id", flat=True)


@dataclass(frozen=True)
class _Streams:
    """`handle.stream(name)` to iterate over, and `handle.stream.aio(name)` for `async for`."""

    run_id: UUID

    def __call__(self, name: str, timeout: Duration | None = None) -> Iterator[Any]:
        reader, seconds_left = self._begin(name, timeout)

        def items() -> Iterator[Any]:
            while not reader.has_ended:
                if reader.is_caught_up:
                    if connection.in_atomic_block:
                        raise Misuse("A stream cannot be awaited inside a transaction. Commit first.")
                    at = reader.position
                    pubsub.wait_until(
                        lambda: not list(without_news([reader.position])), at.run_id, seconds_left()
                    )
                yield from reader.read()

        return items()

    def aio(self, name: str, timeout: Duration | None = None) -> AsyncIterator[Any]:
        """It holds no thread and no connection while it waits."""
        reader, seconds_left = self._begin(name, timeout)

        async def items() -> AsyncIterator[Any]:
            while not reader.has_ended:
                if reader.is_caught_up:
                    awaited = Awaited(without_news, reader.position, reader.position.run_id)
                    await Waiters.of_this_loop().wait(awaited, min(seconds_left(), 3600), asyncio.Event())
                for item in await on_a_thread(reader.read):
                    yield item

        return items()

    def _begin(self, name: str, timeout: Duration | None) -> tuple[StreamReader, Callable[[], float]]:
        _refuse_in_a_flow()
        give_up = time.monotonic() + _seconds(timeout)

        def seconds_left() -> float:
            if (left := give_up - time.monotonic()) <= 0:
                raise TimedOut(f"The stream {name} of the run {self.run_id} has not ended yet.")
            return left

        return StreamReader(self.run_id, checked_text(name, "name")), seconds_left


@dataclass(frozen=True)
class RunHandle(Generic[T]):
    """A started run. `created` is False if the key already had one."""

    id: UUID
    created: bool = field(default=False, compare=False)

    @property
    def status(self) -> str:
        _refuse_in_a_flow()
        runs = Run.objects.only("status", "source_id", "origin")
        return follow_continuations(self.id, partial(_get, runs)).status

    @awaitable_method
    def state(self) -> dict[str, Any]:
        """What the run has published, by key, as JSON data."""
        _refuse_in_a_flow()
        return state_of(self.id)

    @property
    def stream(self) -> _Streams:
        """`stream(name, timeout=None)` gives a stream's items as they come, until the run has finished."""
        return _Streams(self.id)

    async def _result_async(self, timeout: Duration | None = None) -> T:
        """It holds no thread and no connection while it waits."""
        _refuse_in_a_flow()
        give_up = time.monotonic() + _seconds(timeout)
        while (latest := await on_a_thread(self._unfinished)) and (left := give_up - time.monotonic()) > 0:
            await Waiters.of_this_loop().wait(
                Awaited(_unfinished, latest, latest), min(left, 3600), asyncio.Event()
            )
        return await on_a_thread(lambda: self.result(0))

    def _unfinished(self) -> UUID | None:
        run = follow_continuations(self.id, partial(_get, Run.objects.defer("input", "result")))
        return None if run.status in FINISHED or connection.in_atomic_block else run.id

    @method_with_twin(_result_async)
    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the run to finish. Raises `RunFailed`, or `TimedOut` while it goes on."""
        seconds = _seconds(timeout)
        if connection.in_atomic_block and self.status not in FINISHED:
            raise Misuse("A run's result cannot be awaited inside a transaction. Commit first.")
        run = await_stop(self.id, seconds, FINISHED)
        if run.status not in FINISHED:
            raise TimedOut(f"The run {self.id} is still {self.status}.")
        if run.status != Status.SUCCEEDED:
            raise failure_of(run)
        if run.erased_at:
            raise Gone(f"The run {run.id} succeeded, but its result has been erased.")
        result: T = (FLOWS[run.flow].result if run.flow in FLOWS else JSON).decode(run.result, "result")
        return result
