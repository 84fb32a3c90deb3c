"""State and items that a step or an effect writes. They are saved in batches, and before its outcome."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from uuid import uuid4

from django.db.models import QuerySet

from recovery.base import sql_functions
from recovery.base.transactions import persistently, transition
from recovery.models import CallState, Run, Writer
from recovery.runs.output_store import Write, save_writes, withdraw
from recovery.runs.progress import Attempt
from recovery.runs.side_connections import on_the_side
from recovery.values import digest

_BATCH_SECONDS = 0.05
_MOST_UNSAVED = 500  # past which the step waits for the database


class AttemptOutputs:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._id = attempt, uuid4()
        self._unsaved: list[Write] = []
        self._saved = 0
        self._timer: threading.Timer | None = None
        self._adding, self._flushing = threading.Lock(), threading.Lock()

    def add(self, write: Write) -> None:
        with self._adding:
            self._unsaved.append(write)
            must_wait = self._attempt.test is not None or len(self._unsaved) >= _MOST_UNSAVED
            if not must_wait and self._timer is None:
                self._timer = threading.Timer(_BATCH_SECONDS, self._flush_later)
                self._timer.start()
        if must_wait:
            self.flush()

    def _flush_later(self) -> None:
        with suppress(Exception):  # the batch is kept, so the attempt's last flush saves it or raises
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            with self._adding:
                if self._timer:
                    self._timer.cancel()
                self._timer, batch = None, list(self._unsaved)
            if batch:
                self._save_on_the_side(batch)
                with self._adding:
                    del self._unsaved[: len(batch)]
                self._saved += len(batch)

    def withdraw_earlier_attempts(self) -> None:
        if on_the_side(partial(persistently, self._writers().exists), self._attempt.test).result():
            self._save_on_the_side([])

    def _writers(self) -> QuerySet[Writer]:
        return Writer.objects.filter(run_id=self._attempt.lease.run_id, source=self._source)

    @property
    def _source(self) -> str:
        return digest("call\n{}\n{}\n{}".format(*self._attempt.record.identity))

    def _save_on_the_side(self, batch: list[Write]) -> None:
        on_the_side(lambda: persistently(lambda: self._save(batch)), self._attempt.test).result()

    @transition
    def _save(self, batch: list[Write]) -> None:
        attempt, lease = self._attempt, self._attempt.lease
        list(Run.objects.filter(id=lease.run_id).select_for_update(no_key=True).values_list("id"))
        # Asked under the lock: one that has timed out must not write after its successor has begun.
        if not sql_functions.call("is_held", lease.run_id, lease.id)[0][0] or attempt.unwanted.done():
            attempt.give_up()
            return
        if (writer := self._writers().filter(attempt=self._id).first()) is None:
            withdraw(lease.run_id, self._writers(), attempt.record.name)
            writer = Writer(run_id=lease.run_id, source=self._source, attempt=self._id)
        if new := batch[writer.count - self._saved :]:  # the reply to a commit may have been lost
            writer.count += len(new)
            writer.save()
            save_writes(lease, writer, new)


OUTPUTS: ContextVar[AttemptOutputs | None] = ContextVar("bide_outputs", default=None)


@contextmanager
def collecting(attempt: Attempt) -> Iterator[None]:
    """Around the user's function, in the attempt's own context. What an effect's check writes is dropped."""
    state = attempt.record.state
    outputs = AttemptOutputs(attempt)
    OUTPUTS.set(None if state == CallState.CHECKING else outputs)
    # An attempt that died with its worker has left no record.
    if state != CallState.CHECKING and (state is not None or attempt.lease.suspect):
        outputs.withdraw_earlier_attempts()
    yield
    outputs.flush()
