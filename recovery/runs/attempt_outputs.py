"""State and items that a step or an effect writes. They are saved in batches, and before its outcome."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from django.db.models import QuerySet

from recovery.base import sql_functions
from recovery.base.transactions import persistently, transition
from recovery.ids import new_id
from recovery.models import CallState, Run, Writer
from recovery.runs.output_store import Write, save_writes, withdraw
from recovery.runs.outside_reads import RunWarning
from recovery.runs.progress import Attempt
from recovery.runs.side_connections import on_the_side
from recovery.runs.warning_store import save_warnings
from recovery.values import digest

T = TypeVar("T")

_BATCH_SECONDS = 0.05
_MOST_UNSAVED = 500  # past which the step waits for the database


class AttemptOutputs:
    """An attempt takes back its predecessors' items, except what it skips by resuming from a heartbeat."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._id = attempt, new_id()
        self._unsaved: list[Write] = []
        self._saved = self.items = 0
        self._has_looked = self._may_resume = self._has_started_over = False
        self._timer: threading.Timer | None = None
        self._adding, self._flushing = threading.Lock(), threading.Lock()

    def add(self, write: Write) -> None:
        if write.is_item:
            self.follow_earlier_attempts()
            self.start_over()
        with self._adding:
            self._unsaved.append(write)
            self.items += write.is_item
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
        if self._unsaved:
            self._on_the_side(self._save_batch)

    def _save_batch(self) -> None:
        with self._flushing:
            with self._adding:
                if self._timer:
                    self._timer.cancel()
                self._timer, batch = None, list(self._unsaved)
            if batch:
                persistently(lambda: self._save(batch))
                with self._adding:
                    del self._unsaved[: len(batch)]
                self._saved += len(batch)

    def save_with(self, items: int, save_heartbeat: Callable[[], bool]) -> bool:
        """Save a heartbeat after the items that came before it. Call it on a side connection."""
        if not items:
            return save_heartbeat()
        self._save_batch()
        return self._checkpoint(items, save_heartbeat)

    @transition
    def _checkpoint(self, items: int, save_heartbeat: Callable[[], bool]) -> bool:
        if is_saved := self._lock_if_wanted() and save_heartbeat():
            self._writers().filter(attempt=self._id).update(checkpointed=items)
        return is_saved

    def follow_earlier_attempts(self) -> None:
        if self._has_looked:
            return
        counts = self._on_the_side(lambda: list(self._writers().values_list("checkpointed", flat=True)))
        self._may_resume = any(counts)  # then that depends on whether it reads the heartbeat
        if counts and not self._may_resume:
            self._on_the_side(lambda: self._withdraw_earlier(resumes=False))
        self._has_looked = True

    def start_over(self) -> None:
        """The attempt has streamed or succeeded, so it is too late to resume."""
        if self._may_resume:
            self._on_the_side(lambda: self._withdraw_earlier(resumes=False))
            self._may_resume, self._has_started_over = False, True

    def resume(self) -> None:
        self.follow_earlier_attempts()
        if self._may_resume:
            self._on_the_side(lambda: self._withdraw_earlier(resumes=True))
            self._may_resume = False
        elif self._has_started_over:
            said = (
                f"The step {self._attempt.record.name} streamed an item before it read last_heartbeat(), so "
                "the items of its earlier attempts were dropped. Read the heartbeat first."
            )
            self._on_the_side(lambda: save_warnings(self._attempt.lease, [RunWarning("truncated", said)]))

    def _writers(self) -> QuerySet[Writer]:
        return Writer.objects.filter(run_id=self._attempt.lease.run_id, source=self._source)

    @property
    def _source(self) -> str:
        return digest("call\n{}\n{}\n{}".format(*self._attempt.record.identity))

    def _on_the_side(self, work: Callable[[], T]) -> T:
        return on_the_side(partial(persistently, work), self._attempt.test).result()

    def _lock_if_wanted(self) -> bool:
        attempt, lease = self._attempt, self._attempt.lease
        list(Run.objects.filter(id=lease.run_id).select_for_update(no_key=True).values_list("id"))
        # Asked under the lock: one that has timed out must not write after its successor has begun.
        if not sql_functions.call("is_held", lease.run_id, lease.id)[0][0]:
            attempt.give_up()
        return not attempt.unwanted.done()

    @transition
    def _withdraw_earlier(self, *, resumes: bool) -> None:
        if self._lock_if_wanted():
            earlier = self._writers().exclude(attempt=self._id)
            withdraw(self._attempt.lease.run_id, earlier, self._attempt.record.name, resumes=resumes)

    @transition
    def _save(self, batch: list[Write]) -> None:
        if not self._lock_if_wanted():
            return
        lease = self._attempt.lease
        if (writer := self._writers().filter(attempt=self._id).first()) is None:
            writer = Writer(run_id=lease.run_id, source=self._source, attempt=self._id)
        if new := batch[writer.count - self._saved :]:  # the reply to a commit may have been lost
            writer.count += len(new)
            writer.save()
            save_writes(lease, writer, new)


OUTPUTS: ContextVar[AttemptOutputs | None] = ContextVar("bide_outputs", default=None)


def collect_outputs(attempt: Attempt) -> AttemptOutputs:
    """Call it in the attempt's own context, and flush them after it. What a check writes is dropped."""
    state = attempt.record.state
    outputs = attempt.outputs = AttemptOutputs(attempt)
    OUTPUTS.set(None if state == CallState.CHECKING else outputs)
    # An attempt that died with its worker has left no record.
    if state != CallState.CHECKING and (state is not None or attempt.lease.suspect):
        outputs.follow_earlier_attempts()
    return outputs
