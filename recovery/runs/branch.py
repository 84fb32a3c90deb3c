"""A branch of a flow: naming each of its calls, matching that to its record, and waiting for its outcome."""

from asyncio import CancelledError
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.dispatch import receiver
from django.utils import timezone

from recovery.encryption import WrongKey, key_missing
from recovery.errors import Invalid, Misuse
from recovery.ids import new_id
from recovery.models import ENDED, Call, CallState
from recovery.runs import halts
from recovery.runs.arguments import checksums, differences
from recovery.runs.cancellation import cancel_call
from recovery.runs.context import require_flow
from recovery.runs.history import EFFECT_KINDS, Record, position
from recovery.runs.replay import Replay
from recovery.runs.rivals import branches_path
from recovery.values import checked_text, digest

BRANCH: ContextVar["Branch | None"] = ContextVar("bide_branch", default=None)

DUE = (None, CallState.READY)  # the states of a call that is untried, or may be tried again
MAX_CALLS = 20_000
MAX_PATH = 1000  # a branch's path is part of an index key
_AT_ONCE = nullcontext(True)


@dataclass
class Branch:
    """The flow's body, one callable of a `gather`, a `map` or a `race`, or one task of an async flow."""

    replay: Replay
    path: str = ""
    races: Sequence[str] = ()  # the paths of the races' branches that it is in, outermost first
    counts: Counter[str] = field(default_factory=Counter)
    # For each race that it is in, the calls of that race's branch.
    raced_calls: Sequence[list[Record]] = ()

    def stem(self, name: str, count: int) -> str:
        """What the paths of the branches of one `gather`, `map` or `race` begin with."""
        stem = f"{branches_path(self.path, name, count)}."
        if len(stem) > MAX_PATH:
            raise Invalid(name, "its branches are nested too deeply: move the inner ones to a child run")
        return stem

    def child(self, path: str) -> "Branch":
        return Branch(self.replay, path, self.races, raced_calls=self.raced_calls)

    def count(self, name: str) -> int:
        replay = self.replay
        replay.raise_if_halted()
        replay.lease.activity.made_a_call()
        if replay.scheduler.current.cancelled:
            raise CancelledError
        if not replay.outside_transactions():
            raise Misuse(f"{name} cannot be called inside a transaction. Open the transaction in a step.")
        self.counts[checked_text(name, "name", 200)] += 1
        return self.counts[name]

    def match_call(self, kind: str, name: str, arguments: str, parameters: Sequence[str] = ()) -> Record:
        """The record of the next call of this name, or a blank one if it is new.

        `parameters` names the parts of `arguments`, where that is not an object.
        """
        replay, calls, fingerprint = self.replay, self.replay.calls, digest(arguments)
        identity = (self.path, name, self.count(name))
        record = calls.records.get(identity)
        if record is None:
            if len(calls.records) - calls.lost >= MAX_CALLS:
                full = f"A run can record {MAX_CALLS:,} calls. Use child runs, or bide.start_over()."
                replay.abort(halts.HistoryFull(full))
            record = Record(new_id(), *identity, kind, fingerprint, inline=True)
            record.races, record.checksums = list(self.races), checksums(arguments, parameters)
            calls.add(record)
        replay.observe_call(record, kind, arguments, parameters)
        if record.kind != kind:
            replay.mismatch(f"{record} was recorded with the kind {record.kind}, and is now {kind}.")
        elif record.digest != fingerprint:
            saved = Call.objects.filter(id=record.id).values_list("checksums", flat=True)
            which = differences(
                replay.query_or(saved.first, record.checksums), checksums(arguments, parameters)
            )
            said = f"{record} is now called with other arguments than it was recorded with"
            replay.mismatch(f"{said}{which and ': '}{which}. {replay.warnings.where_it_read}".strip())
        record.created_at = record.created_at or timezone.now()
        calls.mark_matched(record)
        for raced in self.raced_calls:
            raced.append(record)
        return record

    def wait(self, record: Record) -> str | None:
        """Suspend until the call has an outcome or is due an attempt, in its order. Returns its state."""
        replay, fiber = self.replay, self.replay.scheduler.current
        while not (record.state in (*ENDED, CallState.WITHDRAWN) and (record.inline or record.reached)):
            if fiber.cancelled:
                cancel_call(replay, record)
            if (
                record.state is None
                or record.reached
                or (record.inline and record.state == CallState.CHECKING)
            ):
                break
            record.inline = False
            replay.scheduler.wait_for(record)
        if record.state == CallState.SUCCEEDED and record.kind in EFFECT_KINDS:
            fiber.effects[record] = None
            if fiber.cancelled:
                fiber.late_effects.append(record)
        if record.state != CallState.WITHDRAWN:
            return record.state
        if fiber.cancelled and record.cancelled:
            raise CancelledError
        replay.reached_withdrawn(record)

    def turn(self, record: Record, *, in_place: bool = False) -> AbstractContextManager[bool]:
        """Wait until the call may be attempted. False if it is cancelled meanwhile."""
        scheduler = self.replay.scheduler
        if in_place or scheduler.current.lane is None or self._is_inserted(record):
            return _AT_ONCE
        record.inline = False
        return scheduler.turn(interruptible=record.state != CallState.CHECKING)

    def _is_inserted(self, record: Record) -> bool:
        """Whether a deploy has put this call where the run has been already: it parked after this point.

        The other branches must then wait for it, or they would overtake this one, which they once did not.
        """
        scheduler = self.replay.scheduler
        is_past = scheduler.position < self.replay.calls.parked_number
        return record.state is None and is_past and scheduler.has_others_to_resume

    def before_new(self, record: Record) -> None:
        """Halt before a new call, if the pass has drifted past a recorded answer."""
        replay = self.replay
        if not replay.scheduler.current.has_lost and any(map(replay.drift, replay.calls.answers)):
            self.defer(record, first=True)  # another branch may be about to reach it
            replay.check_answers(f"reached the new {record.kind} {record}")

    def before_effect(self, record: Record) -> None:
        """Hold a new effect back until the pass has matched every call that may have acted outside."""
        replay = self.replay
        self.before_new(record)
        if replay.calls.must_match:
            self.defer(record)
        if record.state is None:
            self.after_cancelled_effects(record)
        # One that an operator retries is no renamed call, and those after it may be waiting for it to end.
        if replay.calls.must_match and not (record.state == CallState.READY and not record.attempts):
            missed, replay.deferred_effect = min(replay.calls.must_match, key=position), record
            replay.mismatch(
                f"The code reached {record} without revisiting the recorded {missed.kind} {missed}. "
                "If that was renamed, pin its old name with name=."
            )

    def after_cancelled_effects(self, record: Record) -> None:
        """A new effect may be meant to replace one that the flow has cancelled, which may yet succeed."""
        scheduler = self.replay.scheduler
        if scheduler.outlast_cancelled_effects():
            record.inline = False
        if scheduler.current.cancelled:
            self.wait(record)  # which withdraws it, and raises
        self.replay.check_dropped_effects(f"reached the new {record.kind} {record}")

    def defer(self, record: Record, *, first: bool = False) -> None:
        if self.replay.calls.is_behind:
            self.replay.refresh()
        if self.replay.scheduler.defer(first=first):
            record.inline = False


def current_branch(what: str) -> Branch:
    """The branch that is calling. `what` names the caller in the error, if it is not in a flow's body."""
    require_flow(what)
    branch = BRANCH.get()
    assert branch
    return branch


@receiver(key_missing)
def _halt_without_key(error: WrongKey, **_: Any) -> None:
    """End the pass when a key is missing, so that it records nothing more even if the error is caught."""
    if branch := BRANCH.get():
        branch.replay.aborted = halts.WorkerError(str(error))
