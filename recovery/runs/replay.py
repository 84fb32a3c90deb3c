"""One pass of a flow over its history: naming each call, matching it to its record, and halting."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from django.db import InterfaceError, InternalError, OperationalError, connection
from django.utils import timezone

from recovery.deadlines.arming import Plan
from recovery.draining import draining
from recovery.errors import Invalid, Misuse
from recovery.ids import new_id
from recovery.models import Run
from recovery.models.runs import CallState
from recovery.runs import hot
from recovery.runs.context import BRANCH
from recovery.runs.hot import Lease, Record
from recovery.runs.waits import WAIT_DUE
from recovery.transactions import persistently, transition
from recovery.values import Codec, checked_text, digest

T = TypeVar("T")

MAX_CALLS = 20_000
# Dropping one of these from a flow's code cannot make anything happen twice.
DISPOSABLE = {"step", "timer", "race", "patch", "compensation"}


class Halt(BaseException):
    """Unwinds a flow. It is no Exception, and swallowing it gets a flow no further."""


class Parked(Halt):
    """This branch can go no further for now. Its siblings still can."""


class Lost(Halt):
    """The lease is no longer this worker's."""


class Changed(Halt):
    """The saved history has moved on: load it and replay."""


class Drain(Halt):
    """The worker is stopping: hand the run back."""


class Misfit(Halt):
    """The code no longer fits the history."""


class Overflow(Halt):
    """The history is full."""


class StartOver(Halt):
    """The flow is to go on as a new run, with this input."""


class Replay:
    """What one activation knows of its run's history."""

    def __init__(self, lease: Lease, revision: int, records: list[Record]) -> None:
        self.lease = lease
        self.revision = revision
        self.records = {(record.branch, record.name, record.count): record for record in records}
        self.unvisited = {
            record
            for record in records
            if record.kind not in DISPOSABLE and record.state != CallState.WITHDRAWN
        }
        self.ahead = set(records)  # every record that no pass has met yet
        self.last_settled = _last_settled(records)
        self._atomic_depth = len(connection.atomic_blocks)
        self.begin_pass()

    @classmethod
    def load(cls, lease: Lease) -> "Replay":
        found = persistently(lambda: hot.history(lease))
        if found is None:
            raise Lost
        return cls(lease, *found)

    def begin_pass(self) -> None:
        self.aborted: Halt | None = None
        self.parked_on: list[Record] = []
        self.deferred: Record | None = None

    def abort(self, halt: Halt) -> NoReturn:
        """End the whole pass, in every branch."""
        self.aborted = self.aborted or halt
        raise self.aborted

    def before_work(self) -> None:
        """Called before any of the user's steps or effects runs."""
        if draining():
            self.abort(Drain())

    def write(self, write: Callable[[], T]) -> T:
        """Trouble with PostgreSQL is never the flow's to catch."""
        try:
            return persistently(write)
        except Halt as halt:
            self.abort(halt)
        except (OperationalError, InterfaceError, InternalError):
            self.abort(Lost())

    def checkpoint(self, write: Callable[[], T]) -> T:
        """Write in one transaction. `write` begins with `fence` or `save`, after any correlation lock."""
        return self.write(transition(write))

    def fence(self) -> None:
        held = Run.objects.filter(id=self.lease.run_id, attempt_id=self.lease.claim.attempt_id)
        if not held.select_for_update(no_key=True).values_list("id"):
            raise Lost

    def save(self, record: Record) -> None:
        """Record a call, fenced by the lease. A waiting one gets its deadline in the same statement."""
        waiting = record.state == CallState.WAITING
        record.settled_at = None if waiting else timezone.now()
        due = Plan.of(WAIT_DUE, record.due_at) if waiting and record.due_at else None
        written = hot.save_call(self.lease, record, due)
        if written != "saved":
            raise Lost if written == "lost" else Changed

    def note(self, record: Record) -> None:
        """Record a call that did no work, so a rehearsal can pass it."""
        self.write(lambda: self.save(record))

    def read(self, record: Record, codec: Codec) -> Any:
        try:
            return codec.decode(record.result, "result")
        except Invalid as error:
            self.abort(Misfit(f"The saved result of {record} no longer fits its annotation ({error})."))

    def forget(self, lost: set[UUID]) -> None:
        """Drop the calls of branches that lost a race."""
        if lost:
            self.records = {key: record for key, record in self.records.items() if record.id not in lost}
            self.unvisited = {record for record in self.unvisited if record.id not in lost}
            self.ahead = {record for record in self.ahead if record.id not in lost}

    def outside_transactions(self) -> bool:
        return len(connection.atomic_blocks) <= self._atomic_depth


def _last_settled(records: list[Record]) -> dict[str, datetime]:
    """For each branch, when the last call in it or below it was settled."""
    latest: dict[str, datetime] = {}
    for record in records:
        path = record.branch
        while path and record.settled_at:
            latest[path] = max(latest.get(path, record.settled_at), record.settled_at)
            path = path.rpartition("/")[0]
    return latest


@dataclass
class Branch:
    """The flow's body, or one callable of a `gather` or a `race`."""

    replay: Replay
    path: str = ""
    in_race: bool = False
    parked: bool = False
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        """Its value or its error. Neither counts if it has `parked`, whatever it did on the way out."""
        previous = BRANCH.set(self)
        value, error = None, None
        try:
            value = function()
        except Halt:
            self.parked = True
        except (Exception, SystemExit) as raised:
            error = raised
        finally:
            BRANCH.reset(previous)
        if self.replay.aborted:
            raise self.replay.aborted
        return value, error

    def count(self, name: str) -> int:
        if self.replay.aborted:
            raise self.replay.aborted
        if self.parked:
            raise Parked
        if not self.replay.outside_transactions():
            raise Misuse(f"{name} cannot be called inside a transaction. Open the transaction in a step.")
        self.counts[checked_text(name, "name", 200)] += 1
        return self.counts[name]

    def visit(self, kind: str, name: str, arguments: str) -> Record:
        """The record of the next call of this name, or a blank one if it is new."""
        replay, fingerprint = self.replay, digest(arguments)
        identity = (self.path, name, self.count(name))
        record = replay.records.get(identity)
        if record is None:
            if len(replay.records) >= MAX_CALLS:
                replay.abort(
                    Overflow(f"A run can record {MAX_CALLS:,} calls. Use child runs, or bide.start_over().")
                )
            record = Record(new_id(), *identity, kind, fingerprint, created_at=timezone.now())
            replay.records[identity] = record
        elif record.kind != kind:
            replay.abort(Misfit(f"{record} was recorded with the kind {record.kind}, and is now {kind}."))
        elif record.digest != fingerprint:
            replay.abort(Misfit(f"{record} is now called with other arguments than it was recorded with."))
        record.created_at = record.created_at or timezone.now()
        replay.unvisited.discard(record)
        replay.ahead.discard(record)
        return record

    def park(self, *on: Record) -> NoReturn:
        self.replay.parked_on.extend(on)
        self.parked = True
        raise Parked

    def before_work(self) -> None:
        self.replay.before_work()

    def before_effect(self, record: Record) -> None:
        """Nothing new may happen outside until the pass has met everything that already has."""
        if self.replay.unvisited:
            self.replay.deferred = record
            self.park()
