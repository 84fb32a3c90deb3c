"""One pass of a flow over its history: naming each call, matching it to its record, and halting."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.dispatch import receiver
from django.utils import timezone

from recovery.base.compat import transaction_depth
from recovery.base.conf import conf
from recovery.base.shutdown import draining
from recovery.base.transactions import TRANSIENT, persistently, transition
from recovery.deadlines.arm import NewDeadline
from recovery.encryption import WrongKey, key_missing
from recovery.errors import BideError, Invalid, Misuse, redact
from recovery.ids import new_id
from recovery.models import COMPENSATION, Call, CallState, Run
from recovery.runs import halts, queries
from recovery.runs.arguments import checksums, differences
from recovery.runs.code_manifest import code_has_changed
from recovery.runs.connections import in_raw_transaction
from recovery.runs.context import CURRENT_RUN, require_flow
from recovery.runs.definitions import FLOWS
from recovery.runs.history import Lease, Record, position
from recovery.runs.outcomes import Outcomes, load_history
from recovery.runs.outside_reads import OutsideRead, PassWarnings
from recovery.runs.races import BranchRanks
from recovery.runs.saved_errors.classes import ClassLookups
from recovery.runs.skipped_answers import UnmatchedAnswers, dropped_answer_warning, skipped_answer_halt
from recovery.runs.stuck import SwallowedHalts
from recovery.runs.waits import WAIT_DUE
from recovery.values import Codec, checked_text, digest

T = TypeVar("T")

BRANCH: ContextVar["Branch | None"] = ContextVar("bide_branch", default=None)

MAX_CALLS = 20_000
# Dropping one of these from a flow's code cannot make anything happen twice.
DISPOSABLE = {"step", "timer", "race", "patch", COMPENSATION}


def _must_be_matched(record: Record) -> bool:
    excused = record.skippable and record.kind in ("approval", "signal")
    return record.kind not in DISPOSABLE and record.state != CallState.WITHDRAWN and not excused


class Replay:
    """What one activation knows of its run's history."""

    def __init__(self, lease: Lease, revision: int, records: list[Record]) -> None:
        self.lease = lease
        self.revision = revision
        self.records = {(record.branch, record.name, record.count): record for record in records}
        self.must_match = set(filter(_must_be_matched, records))  # before any new effect may run
        self.unmatched = set(records)  # the records that no pass has reached yet
        self.raced = False  # whether an answer may be waiting to hear how a race ends
        self.lookups = ClassLookups()
        self._cache: dict[str, Any] = {}
        self._loaded = records
        self._database = connections[DEFAULT_DB_ALIAS]
        self._atomic_depth = transaction_depth(self._database)
        self.outcomes = Outcomes(records, self.query)
        self.aborted: halts.Halt | None = None
        self.begin_pass()

    @classmethod
    def load(cls, lease: Lease) -> "Replay":
        with lease.activity:
            found = persistently(lambda: load_history(lease.run_id, lease.id))
        if found is None:
            raise halts.LeaseLost
        return cls(lease, *found)

    @cached_property
    def branch_ranks(self) -> BranchRanks:
        return BranchRanks(self._loaded)

    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """Compute once for as long as this history stays loaded."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def begin_pass(self) -> None:
        self.aborted = None
        self.parked_on: list[Record] = []
        self.deferred_effect: Record | None = None
        self.unmatched_answers = UnmatchedAnswers(self.records.values())
        self.warnings = PassWarnings()
        self.swallowed = SwallowedHalts(self.lease)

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

    def mark_matched(self, record: Record) -> None:
        """Stop expecting a recorded call: the pass has reached it, or its branch has lost a race."""
        self.must_match.discard(record)
        self.unmatched.discard(record)
        self.unmatched_answers.discard(record)

    def report_outside_read(self, read: OutsideRead, file: str, line: int, instruction: int) -> None:
        """Warn that the body has done what belongs in a step. In a strict flow, fail the run."""
        self.warnings.add_read(read, file, line, instruction)
        strict = FLOWS[self.lease.flow].strict
        if conf().strict if strict is None else strict:
            self.abort(halts.StrictViolation(f"Strict mode: {read.warning(file, line)}"))

    def drift(self, record: Record) -> str:
        """Why the flow seems non-deterministic, given that this pass has not reached a recorded call.

        It is empty if a deploy explains the new path: the code has changed since the call opened, and the
        body has read nothing outside a step.
        """
        if self.warnings.first_read:
            return self.warnings.where_it_read
        if record.read_outside:
            return "The flow had read outside a step: see the run's warnings."
        if self.cached(f"code {record.code}", lambda: self.query(lambda: code_has_changed(record.code))):
            return ""
        return "Its code has not changed, so it depends on something outside its steps, such as a global."

    def check_answers(self, answers: Iterable[Record], instead: str) -> None:
        """Halt if the pass has drifted past one of these answers. `instead` says what it was about to do."""
        for answer in sorted(answers, key=position):
            if cause := self.drift(answer):
                self.abort(skipped_answer_halt(answer, instead, cause))

    def before_ending(self, how: str) -> None:
        self.check_answers(self.unmatched_answers.all, how)
        for answer in sorted(self.unmatched_answers.all, key=position):
            self.warnings.add(dropped_answer_warning(answer, how))

    def before_work(self) -> None:
        """Halt if the worker is stopping. Called before any of the user's steps or effects runs."""
        if draining():
            self.abort(halts.Drain())

    def query(self, read: Callable[[], T]) -> T:
        """Use the database. A `BideError` reaches the flow, and any other error ends the pass."""
        try:
            with self.lease.activity:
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
        held = Run.objects.filter(id=self.lease.run_id, attempt_id=self.lease.id)
        if not held.select_for_update(no_key=True).values_list("id"):
            raise halts.LeaseLost

    def save(self, record: Record) -> None:
        """Record a call, fenced by the lease. A waiting one gets its deadline in the same statement."""
        if self.aborted:  # what the call raised may be Bide's own trouble
            raise self.aborted
        waiting = record.state == CallState.WAITING
        record.settled_at = None if waiting else timezone.now()
        due = NewDeadline.of(WAIT_DUE, record.due_at) if waiting and record.due_at else None
        written = queries.save_call(self.lease, record, due)
        if written != "saved":
            raise halts.LeaseLost if written == "lost" else halts.HistoryChanged

    def save_marker(self, record: Record) -> None:
        """Record a call that did no work, so a replay check can pass it."""
        self.write(lambda: self.save(record))

    def decode_result(self, record: Record, codec: Codec) -> Any:
        try:
            return codec.decode(record.result, "result")
        except Invalid as error:
            self.abort(
                halts.CodeMismatch(f"The saved result of {record} no longer fits its annotation ({error}).")
            )

    def drop_losers(self, lost: set[Record]) -> None:
        """Drop the calls of branches that lost a race."""
        for record in lost:
            del self.records[record.branch, record.name, record.count]
            self.mark_matched(record)

    @property
    def may_be_compensated(self) -> bool:
        own = (record.kind == COMPENSATION for record in self.records.values())
        return self.lease.parent_call_id is not None or any(own)

    def outside_transactions(self) -> bool:
        database = self._database
        return transaction_depth(database) <= self._atomic_depth and not in_raw_transaction(database)


@receiver(key_missing)
def _halt_without_key(error: WrongKey, **_: Any) -> None:
    """End the pass when a key is missing, so that it records nothing more even if the error is caught."""
    if branch := BRANCH.get():
        branch.replay.aborted = branch.replay.aborted or halts.WorkerError(str(error))


@dataclass
class Branch:
    """The flow's body, or one callable of a `gather` or a `race`."""

    replay: Replay
    path: str = ""
    races: Sequence[str] = ()  # the paths of the races' branches that it is in, outermost first
    parked: bool = False
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        """Call the function, and return its value or its error. Neither counts if the branch has `parked`."""
        outer_branch, outer_run = BRANCH.set(self), CURRENT_RUN.set(self.replay.lease)
        value, error = None, None
        self.replay.unmatched_answers.enter(self.path)
        try:
            value = function()
        except halts.Halt:
            self.parked = True
        except BaseException as raised:
            error = raised
        finally:
            BRANCH.reset(outer_branch)
            CURRENT_RUN.reset(outer_run)
        self.replay.raise_if_aborted()
        return value, error

    def count(self, name: str) -> int:
        replay = self.replay
        if replay.aborted or self.parked:
            replay.swallowed.raise_again(replay.aborted or halts.Parked(), ends_pass=bool(replay.aborted))
        replay.raise_if_aborted()
        if not replay.outside_transactions():
            raise Misuse(f"{name} cannot be called inside a transaction. Open the transaction in a step.")
        self.counts[checked_text(name, "name", 200)] += 1
        replay.lease.activity.made_a_call()
        return self.counts[name]

    def match_call(self, kind: str, name: str, arguments: str, parameters: Sequence[str] = ()) -> Record:
        """The record of the next call of this name, or a blank one if it is new.

        `parameters` names the parts of `arguments`, where that is not an object.
        """
        replay, fingerprint = self.replay, digest(arguments)
        identity = (self.path, name, self.count(name))
        record = replay.records.get(identity)
        if record is None:
            if len(replay.records) >= MAX_CALLS:
                full = f"A run can record {MAX_CALLS:,} calls. Use child runs, or bide.start_over()."
                replay.abort(halts.HistoryFull(full))
            record = Record(new_id(), *identity, kind, fingerprint, created_at=timezone.now())
            record.races, record.checksums = list(self.races), checksums(arguments, parameters)
            replay.records[identity] = record
        elif record.kind != kind:
            said = f"{record} was recorded with the kind {record.kind}, and is now {kind}."
            replay.abort(halts.CodeMismatch(said))
        elif record.digest != fingerprint:
            saved = Call.objects.filter(id=record.id).values_list("checksums", flat=True)
            which = differences(replay.query(saved.first), checksums(arguments, parameters))
            said = f"{record} is now called with other arguments than it was recorded with"
            replay.abort(
                halts.CodeMismatch(f"{said}{which and ': '}{which}. {replay.warnings.where_it_read}".strip())
            )
        record.created_at = record.created_at or timezone.now()
        replay.mark_matched(record)
        return record

    def park(self, *on: Record) -> NoReturn:
        self.replay.parked_on.extend(on)
        self.parked = True
        raise halts.Parked

    def before_new(self, record: Record) -> None:
        """Halt before a new call, if the pass has drifted past a recorded answer."""
        self.replay.check_answers(
            self.replay.unmatched_answers.overdue, f"reached the new {record.kind} {record}"
        )

    def before_effect(self, record: Record) -> None:
        """Defer a new effect, and park, until the pass has matched every call that may have acted outside."""
        self.before_new(record)
        if self.replay.must_match:
            self.replay.deferred_effect = record
            self.park()


def current_branch(what: str) -> Branch:
    """The branch that is calling. `what` names the caller in the error, if it is not in a flow's body."""
    require_flow(what)
    branch = BRANCH.get()
    assert branch
    return branch
