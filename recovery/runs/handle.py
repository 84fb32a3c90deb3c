"""The handle that `bide.start` returns, and waiting in the caller's process for a run to stop."""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from uuid import UUID

from django.db import connection

from recovery.base.durations import Duration, parse_duration
from recovery.deadlines import pubsub
from recovery.deadlines.waiters import Awaited, Waiters
from recovery.errors import Misuse, TimedOut
from recovery.models import FINISHED, Run, Status
from recovery.runs.context import in_flow
from recovery.runs.definitions import FLOWS
from recovery.runs.lifecycle import failure_of, follow_continuations
from recovery.runs.twins import method_with_twin, on_a_thread
from recovery.values import JSON

T = TypeVar("T")

STOPPED = (*FINISHED, Status.BLOCKED)


def await_stop(run_id: UUID, seconds: float, stops: Iterable[str] = STOPPED) -> Run:
    """The run or its latest continuation, once it has one of these statuses or the time has passed."""
    give_up = time.monotonic() + seconds

    def once_stopped(id: UUID) -> Run:
        pubsub.wait_until(Run.objects.filter(id=id, status__in=stops).exists, id, give_up - time.monotonic())
        return Run.objects.get(id=id)

    return follow_continuations(run_id, once_stopped)


def _refuse_in_a_flow() -> None:
    if in_flow():
        raise Misuse("A flow cannot watch another run. Use bide.child() to wait for one.")


def _seconds(timeout: Duration | None) -> float:
    return math.inf if timeout is None else parse_duration(timeout, "timeout").total_seconds()


def _unfinished(ids: list[UUID]) -> Iterable[UUID]:
    return Run.objects.filter(id__in=ids).exclude(status__in=FINISHED).values_list("id", flat=True)


@dataclass(frozen=True)
class RunHandle(Generic[T]):
    """A started run. `created` is False if the key already had one."""

    id: UUID
    created: bool = field(default=False, compare=False)

    @property
    def status(self) -> str:
        _refuse_in_a_flow()
        runs = Run.objects.only("status", "source_id", "origin")
        return follow_continuations(self.id, lambda id: runs.get(id=id)).status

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
        run = follow_continuations(self.id, lambda id: Run.objects.defer("input", "result").get(id=id))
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
        result: T = (FLOWS[run.flow].result if run.flow in FLOWS else JSON).decode(run.result, "result")
        return result
