"""`bide.heartbeat`: a long attempt reports its progress, and hears that it is no longer wanted."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Protocol

from django.utils import timezone

from recovery.base import sql_functions
from recovery.base.transactions import persistently
from recovery.errors import Cancelled, Misuse, TooLarge
from recovery.models import Heartbeat
from recovery.runs.context import in_flow
from recovery.runs.history import Lease, Record
from recovery.runs.side_connections import TestTransaction, on_the_side
from recovery.runs.twins import instant
from recovery.values import JSON

MAX_PROGRESS = 64 * 1024
_BURST, _PER_SECOND = 20, 5  # of heartbeats that are saved
_PATIENCE_SECONDS = 1  # a step does not wait out an outage of the database for a heartbeat


class Outputs(Protocol):
    """What an attempt streams. A heartbeat is a checkpoint of that too."""

    items: int

    def resume(self) -> None: ...

    def save_with(self, items: int, save_heartbeat: Callable[[], bool]) -> bool: ...


@dataclass
class Attempt:
    """The attempt that the calling code is in."""

    lease: Lease
    record: Record
    test: TestTransaction | None
    unwanted: Future[None] = field(default_factory=Future)  # done once its outcome can no longer be used
    outputs: Outputs = field(init=False)
    memo: dict[str, Any] = field(default_factory=dict)  # see `attempt_memo`
    awaited: object = None  # the coroutine of an async function
    expired_at: TracebackType | None = None  # where that stood at its timeout
    _latest: tuple[str, int] | None = None  # the progress, and how many items had been streamed by then
    _unsaved: bool = False
    _saving: Future[None] | None = None
    _allowed_at: float = 0

    def give_up(self) -> None:
        self.unwanted.cancel()

    def look_for_cancel(self) -> Future[None]:
        def look() -> None:
            if not sql_functions.call("is_held", self.lease.run_id, self.lease.id)[0][0]:
                self.give_up()

        return on_the_side(look, self.test)

    def report(self, progress: str) -> None:
        self._latest, self._unsaved, now = (progress, self.outputs.items), True, time.monotonic()
        if now >= self._allowed_at and not (self._saving and not self._saving.done()):
            self._allowed_at = max(self._allowed_at, now - _BURST / _PER_SECOND) + 1 / _PER_SECOND
            self.save_progress()

    def save_progress(self) -> None:
        if self._saving:
            wait([self._saving], _PATIENCE_SECONDS)
        if self._unsaved and not self.unwanted.done():
            self._unsaved, self._saving = False, on_the_side(self._save, self.test)
            wait([self._saving], _PATIENCE_SECONDS)

    def _save(self) -> None:
        assert self._latest
        progress, items = self._latest
        given = (self.lease.run_id, self.lease.id, *self.record.identity, progress, timezone.now())
        if not self.outputs.save_with(items, lambda: sql_functions.call("save_heartbeat", *given)[0][0]):
            self.give_up()

    def last_progress(self) -> str:
        if self._latest is not None:
            return self._latest[0]
        branch, name, count = self.record.identity
        saved = Heartbeat.objects.filter(run_id=self.lease.run_id, branch=branch, name=name, count=count)
        read = saved.values_list("progress", flat=True).first
        if progress := on_the_side(lambda: persistently(read), self.test).result():
            self.outputs.resume()
        return progress or "null"


ATTEMPT: ContextVar[Attempt | None] = ContextVar("bide_attempt", default=None)


def attempt_memo() -> dict[str, Any]:
    """A dict that the calling attempt's threads and tasks share, and that ends with the attempt."""
    attempt = ATTEMPT.get()
    return attempt.memo if attempt else {}


def _calling_attempt(what: str) -> Attempt | None:
    if in_flow():
        raise Misuse(f"{what} works only inside a step or an effect. In a flow, use bide.publish().")
    return ATTEMPT.get()


@instant
def heartbeat(progress: Any = None) -> None:
    """Report a long step's progress. Raises `Cancelled` once its run is cancelled, but never in an effect.

    Where a step is called as an ordinary function, it does nothing.
    """
    if (attempt := _calling_attempt("bide.heartbeat()")) is None:
        return
    if len(text := JSON.encode(progress, "progress")) > MAX_PROGRESS:
        raise TooLarge("progress", f"it can be at most {MAX_PROGRESS // 1024} KiB as JSON")
    attempt.report(text)
    if attempt.unwanted.done() and attempt.record.kind == "step":
        raise Cancelled(f"Nothing waits for the step {attempt.record.name} any more.")


@instant
def last_heartbeat() -> Any:
    """What this call last gave `heartbeat`, in this attempt or an earlier one. None if it gave nothing."""
    attempt = _calling_attempt("bide.last_heartbeat()")
    return attempt and JSON.decode(attempt.last_progress(), "progress")
