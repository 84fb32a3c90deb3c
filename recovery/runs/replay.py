"""One pass of a flow over its history: driving its fibers, reading and writing its calls, and halting."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.utils import timezone
from greenlet import getcurrent

from recovery.base.compat import outside_event_loop, skip_health_check, transaction_depth
from recovery.base.conf import conf
from recovery.base.shutdown import draining
from recovery.base.transactions import TRANSIENT, persistently, transition
from recovery.deadlines.arm import NewDeadline
from recovery.errors import BideError, Invalid, redact
from recovery.models import COMPENSATION, CallState
from recovery.runs import halts, queries
from recovery.runs.call_index import CallIndex
from recovery.runs.child_aftermath import abandoned_children_warnings, is_abandoned_child
from recovery.runs.code_manifest import code_has_changed
from recovery.runs.connections import in_raw_transaction
from recovery.runs.definitions import FLOWS, Step
from recovery.runs.dropped_effects import DroppedEffects, dropped_effects_halt, excused_in
from recovery.runs.history import Lease, Record, Snapshot, position
from recovery.runs.outcomes import load_history
from recovery.runs.outside_reads import OutsideRead, PassWarnings
from recovery.runs.rivals import BranchRanks, is_within
from recovery.runs.saved_errors.classes import ClassLookups
from recovery.runs.scheduler import Fiber, Scheduler
from recovery.runs.side_connections import TestTransaction
from recovery.runs.skipped_answers import dropped_answer_warning, skipped_answer_halt
from recovery.runs.stuck import swallows_halts
from recovery.runs.waits import WAIT_DUE, expire_overdue
from recovery.values import Codec
from recovery.values.secrets import MetSecrets

T = TypeVar("T")

_POLL_SECONDS = 0.1  # for answers and timers, while attempts are under way on threads


class Replay:
    def __init__(self, lease: Lease, snapshot: Snapshot, lookups: ClassLookups | None = None) -> None:
        self.lease = lease
        self.calls = CallIndex(snapshot, self.query)
        self.scheduler = Scheduler(conf().parallel_steps)
        self.lookups = lookups or ClassLookups()
        self.warnings = PassWarnings()
        self.met_secrets = MetSecrets()
        self.aborted: halts.Halt | None = None
        self.deferred_effect: Record | None = None  # the one that the pass could not go on to
        self.dropped_effects = DroppedEffects()
        self.raced = False  # whether an answer may be waiting to hear how a race ends
        self._cache: dict[str, Any] = {}
        self._poll_at = 0.0
        self._atomic_depth = transaction_depth(connections[DEFAULT_DB_ALIAS])
        self.test = TestTransaction() if self._atomic_depth else None

    @classmethod
    def load(cls, lease: Lease, lookups: ClassLookups | None = None) -> "Replay":
        skip_health_check()  # if the read fails, it is made again on a new connection
        with lease.activity:
            snapshot = persistently(lambda: load_history(lease.run_id, lease.id))
        if snapshot is None:
            raise halts.LeaseLost
        return cls(lease, snapshot, lookups)

    @cached_property
    def branch_ranks(self) -> BranchRanks:
        return BranchRanks(list(self.calls.records.values()), self.calls.is_unordered)

    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """Compute once in this pass."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def if_cached(self, key: str) -> Any:
        return self._cache.get(key)

    # Driving the fibers

    def advance(self, until: Callable[[], bool]) -> None:
        """Run the fibers until then, or until all wait for the outside. No attempt is left under way."""
        try:
            while not until() and self._advance_once():
                self.raise_if_aborted()
        finally:
            self.scheduler.resume_interrupted()
            while self.scheduler.threads:  # each saves its outcome, whatever has ended the pass
                self._wait_for_a_thread(60)

    def _advance_once(self) -> bool:
        scheduler, calls = self.scheduler, self.calls
        if scheduler.is_held:
            self._wait_for_a_thread(60)
        elif scheduler.resume_next() or scheduler.collect_thread():
            pass
        elif scheduler.threads and scheduler.waiting and time.monotonic() > self._poll_at:
            self.query(lambda: expire_overdue(self.lease.run_id))
            self.refresh()
            self._poll_at = time.monotonic() + _POLL_SECONDS
        elif calls.is_behind:
            self.refresh()
        elif (
            (not calls.must_match and scheduler.resume_deferred())
            or scheduler.resume_held_back()
            or scheduler.give_turn()
        ):
            pass
        elif scheduler.threads:
            self._wait_for_a_thread(_POLL_SECONDS)
        else:
            return scheduler.resume_deferred()
        return True

    def _wait_for_a_thread(self, seconds: float) -> None:
        with self.lease.activity:
            self.scheduler.wait_for_a_thread(seconds)
        self.scheduler.collect_thread()

    def refresh(self, after: Lease | None = None) -> None:
        """Take in what has changed. `after` is the lease under which the pass has parked, if it has."""
        lease, calls = self.lease, self.calls

        def read() -> list[Record]:
            changes = load_history(
                lease.run_id, lease.id, since=calls.seen, segment=after.id if after else None
            )
            if changes is None:
                raise halts.HistoryChanged if after else halts.LeaseLost
            return calls.update(changes)

        for record in self.query(read):
            self.scheduler.offer(record)

    # Halting

    def abort(self, halt: halts.Halt) -> NoReturn:
        """End the whole pass, in every branch."""
        self.aborted = self.aborted or halt
        raise self.aborted

    def raise_if_aborted(self) -> None:
        """Raise the halt that ended the pass, if any, even though the flow has caught it before."""
        if not self.aborted and self.lookups.outdated():
            self.aborted = halts.LateClass()
        if self.aborted:
            raise self.aborted

    def raise_if_halted(self) -> None:
        """Raise again in a fiber that has swallowed its halt. One that keeps doing so is abandoned."""
        if self.aborted or self.scheduler.current.halted:
            self.lease.activity.made_a_call()
            if self.scheduler.current.swallowed.is_endless():
                self.aborted = self.aborted or swallows_halts(self.lease)
                self.scheduler.abandon()
            raise (self.aborted or halts.Parked()).with_traceback(None)
        self.raise_if_aborted()

    def mismatch(self, reason: str) -> NoReturn:
        """End the pass, since the code does not fit the history. A race's loser only stops itself."""
        self._stop_a_loser()
        self.abort(halts.CodeMismatch(reason))

    def _stop_a_loser(self) -> None:
        if isinstance(fiber := getcurrent(), Fiber) and fiber.has_lost:
            self.scheduler.stop()

    def report_outside_read(self, read: OutsideRead, file: str, line: int, instruction: int) -> None:
        """Warn that the body has done what belongs in a step. In a strict flow, fail the run."""
        self.warnings.add_read(read, file, line, instruction)
        flow = FLOWS[self.lease.flow]
        if conf().strict if flow.strict is None else flow.strict:
            self.abort(halts.Forbidden(f"Strict mode: {read.warning(file, line)}"))
        if flow.is_async and flow.strict is None and read.blocks:
            self.abort(halts.Forbidden(f"{read.warning(file, line)} Call the step as `await step.aio(…)`."))

    def drift(self, record: Record) -> str:
        """Why the flow seems non-deterministic, given that this pass has not reached a recorded call.

        It is empty if a deploy explains the new path: the code has changed since the call opened, and the
        body has read nothing outside a step.
        """
        if self.warnings.first_read:
            return self.warnings.where_it_read
        if record.read_outside:
            return "The flow had read outside a step: see the run's warnings."
        has_changed = partial(code_has_changed, record.code)
        if self.cached(f"code {record.code}", lambda: self.query_or(has_changed, True)):
            return ""
        return "Its code has not changed, so it depends on something outside its steps, such as a global."

    def check_answers(self, instead: str) -> None:
        """Halt if the pass has drifted past an answer. `instead` says what it was about to do."""
        for answer in sorted(self.calls.answers, key=position):
            if cause := self.drift(answer):
                self.abort(skipped_answer_halt(answer, instead, cause))

    def check_dropped_effects(self, instead: str, unless_in: Sequence[str] = ()) -> None:
        """Halt if the flow may take an effect that succeeded for one that was cancelled.

        `unless_in` has the paths of branches whose effects do not count.
        """
        dropped = [
            effect
            for effect in self.dropped_effects.found()
            if not (self._is_excused(effect) or any(is_within(effect.branch, path) for path in unless_in))
        ]
        if dropped:
            self.abort(dropped_effects_halt(dropped, instead))

    def _is_excused(self, effect: Record) -> bool:
        """A retry or a fork makes calls skippable too, and that is no operator's word about this effect."""
        if not effect.skippable:
            return False
        excused = self.cached("excused", lambda: self.query_or(partial(excused_in, self.lease.run_id), None))
        return excused is None or str(effect.id) in excused

    def before_ending(self, how: str) -> None:
        self.check_answers(how)
        for answer in sorted(self.calls.answers, key=position):
            self.warnings.add(dropped_answer_warning(answer, how))
        if given_up := [record for record in self.calls.records.values() if is_abandoned_child(record)]:
            for warning in self.query_or(partial(abandoned_children_warnings, given_up), []):
                self.warnings.add(warning)

    def before_work(self) -> None:
        """Halt if the worker is stopping. Called before any of the user's steps or effects runs."""
        self._stop_a_loser()
        if draining():
            self.abort(halts.Drain())

    def reached_withdrawn(self, record: Record) -> NoReturn:
        self.mismatch(f"{record} was withdrawn, yet the code has reached it again.")

    # What `bide replay` overrides, to say where a pass went

    def observe_call(self, record: Record, kind: str, arguments: str, parameters: Sequence[str]) -> None:
        """The flow makes a call, which has yet to be compared with its record."""

    def observe_arguments(self, record: Record, step: Step, args: Any, kwargs: Any) -> None:
        """The objects with which the flow calls a step, an effect or a transaction."""

    def observe_secrets(self, secrets: Iterable[object]) -> None:
        """Values that an export must leave out, although nothing in the history marks them as secret."""

    def traced(self, call: Callable[[], T]) -> Callable[[], T]:
        """A call that the flow will await, and that will run on another fiber."""
        return call

    # The database

    def query_or(self, read: Callable[[], T], exported: Any) -> T:
        """As `query`. The replay of an exported history has no database, and gets `exported` instead."""
        return self.query(read)

    def query(self, read: Callable[[], T]) -> T:
        """Use the database. A `BideError` reaches the flow, and any other error ends the pass."""
        if isinstance(fiber := getcurrent(), Fiber) and fiber.halted:
            self.raise_if_halted()
        try:
            with self.lease.activity, outside_event_loop(), self.test.lock if self.test else nullcontext():
                return persistently(read)
        except halts.Halt as halt:
            self.abort(halt)
        except TRANSIENT:
            self.abort(halts.LeaseLost())
        except BideError:
            raise
        except Exception as error:
            self.abort(halts.WorkerError(f"Bide could not save or read its history: {redact(error)}."))

    def write(self, write: Callable[[], T]) -> T:
        """As `query`. A replay check overrides it, to stop where a pass would write."""
        self._stop_a_loser()
        return self.query(write)

    def checkpoint(self, write: Callable[[], T]) -> T:
        """Write in one transaction. `write` begins with `fence` or `save`, after any correlation lock."""
        return self.write(transition(write))

    def write_metadata(self, write: Callable[[], object]) -> None:
        """A fenced write that does no work, so a replay check can leave it out and go on."""

        def fenced() -> None:
            self.fence()
            write()

        self.checkpoint(fenced)

    def fence(self) -> None:
        """Lock the run, or raise `LeaseLost` if this worker no longer holds its lease."""
        if not queries.lock_if_held(self.lease):
            raise halts.LeaseLost

    def save(self, record: Record) -> None:
        """Record a call, fenced by the lease. A waiting one gets its deadline in the same statement."""
        if isinstance(self.aborted, halts.WorkerError):  # what the call raised may be Bide's own trouble
            raise self.aborted
        waiting = record.state == CallState.WAITING
        record.settled_at = None if waiting else timezone.now()
        due = NewDeadline.of(WAIT_DUE, record.due_at) if waiting and record.due_at else None
        written = queries.save_call(self.lease, record, due)
        if written != "saved":
            raise halts.LeaseLost if written == "lost" else halts.HistoryChanged
        self.calls.changed_here(record)

    def save_marker(self, record: Record) -> None:
        """Record a call that did no work, so a replay check can pass it."""
        self.write(lambda: self.save(record))

    def decode_result(self, record: Record, codec: Codec) -> Any:
        self.calls.bytes += len(record.result)
        try:
            return codec.decode(record.result, "result")
        except Invalid as error:
            problem = str(error)
        self.mismatch(f"The saved result of {record} no longer fits its annotation ({problem}).")

    @property
    def may_be_compensated(self) -> bool:
        own = (record.kind == COMPENSATION for record in self.calls.records.values())
        return self.lease.parent_call_id is not None or any(own)

    def outside_transactions(self) -> bool:
        database = connections[DEFAULT_DB_ALIAS]
        return transaction_depth(database) <= self._atomic_depth and not in_raw_transaction(database)
