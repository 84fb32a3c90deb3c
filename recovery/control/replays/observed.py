"""The replay check's pass over any run's history, with notes on where it went and why it stopped."""

import copy
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

from greenlet import getcurrent

from recovery.control.replay_check import ReadOnlyReplay, ReplayProblem, judge_pass, unheld_lease
from recovery.control.replays.history import History
from recovery.control.replays.read_only import read_only
from recovery.control.replays.stacks import AWAITED_AT, Stack, current_stack
from recovery.encryption import without_keys
from recovery.models import FINISHED, CallState
from recovery.runs import halts
from recovery.runs.definitions import Step
from recovery.runs.fibers import Ending
from recovery.runs.history import Record, Snapshot
from recovery.runs.outcomes import Outcomes
from recovery.runs.outside_reads import OutsideRead
from recovery.runs.passes import Pass
from recovery.runs.saved_errors.classes import ClassLookups
from recovery.runs.scheduler import Fiber

T = TypeVar("T")


@dataclass
class MadeCall:
    """A call as the code makes it now."""

    record: Record
    kind: str
    arguments: str
    parameters: Sequence[str]
    stack: Stack
    given: tuple[Step, tuple[Any, ...], dict[str, Any]] | None = None  # kept for a call that failed


class CannotReplay(halts.CodeMismatch):
    """The replay cannot go on, which says nothing about whether the code fits."""


class _AllInMemory(Outcomes):
    def used(self, record: Record) -> None:
        """Drop nothing, since an exported history has no database to load it from again."""


class ObservedReplay(ReadOnlyReplay):
    def __init__(self, history: History, lookups: ClassLookups, on_call: Callable[[MadeCall], None]) -> None:
        self.history, self._on_call = history, on_call
        self.saved = [copy.copy(call) for call in history.calls]
        lease = unheld_lease(history.id, history.workspace, history.flow, history.input)
        snapshot = Snapshot(0, None, self.saved, history.parked_number)
        super().__init__(replace(lease, key_seed=history.key_seed), snapshot, lookups)
        if history.is_exported:
            self.calls.outcomes = _AllInMemory(self.query)
        self.unsuccessful: dict[Record, MadeCall] = {}
        self.secrets: set[str] = set()
        self.last: MadeCall | None = None
        self.work: list[MadeCall] = []  # where a worker would have gone on
        self.withdrawn: list[MadeCall] = []  # the waits that the run's end withdrew
        self.waits: list[MadeCall] = []  # the open ones at which it came to rest
        self.halted_at: tuple[MadeCall | None, Stack] = (None, ())
        self._latest: dict[object, MadeCall] = {}  # by fiber

    def advance(self, until: Callable[[], bool]) -> None:
        super().advance(until)
        # A tool's approval is no call of its own, so it takes the place of its effect.
        self.waits = [
            replace(self._latest[pause.fiber], record=record, kind=record.kind)
            for record, pause in self.scheduler.waiting.items()
            if pause.fiber in self._latest and not pause.fiber.has_lost
        ]

    def observe_call(self, record: Record, kind: str, arguments: str, parameters: Sequence[str]) -> None:
        made = MadeCall(record, kind, arguments, parameters, current_stack())
        self.last = self._latest[getcurrent()] = made
        if record.state != CallState.SUCCEEDED:
            self.unsuccessful[record] = made
        self._on_call(made)
        if record.kind == kind and (why := self.history.unchecked.get(record.id)):
            self._stop_a_loser()
            self.abort(CannotReplay(f"The {kind} {record} cannot be compared with its record: {why}"))

    def observe_arguments(self, record: Record, step: Step, args: Any, kwargs: Any) -> None:
        if record.state != CallState.SUCCEEDED and record.error:
            with suppress(Exception):  # they hold what cannot be copied, such as a lock
                args, kwargs = step.copy(args, kwargs)
            self.unsuccessful[record].given = step, args, kwargs

    def observe_secrets(self, secrets: Iterable[object]) -> None:
        self.secrets.update(secret for secret in secrets if isinstance(secret, str))

    def traced(self, call: Callable[[], T]) -> Callable[[], T]:
        stack = current_stack()

        def from_there() -> T:
            AWAITED_AT.set(stack)
            return call()

        return from_there

    def _stop(self, noted_in: list[MadeCall]) -> NoReturn:
        fiber = self.scheduler.current
        if not fiber.has_lost and not fiber.halted and (made := self._latest.get(fiber)):
            noted_in.append(made)
        self.scheduler.stop()

    def before_work(self) -> NoReturn:
        self._stop(self.work)

    def write(self, write: Callable[[], T]) -> T:
        self._stop(self.work)

    def reached_withdrawn(self, record: Record) -> NoReturn:
        if self.history.status in FINISHED and not (record.lost or record.cancelled):
            self._stop(self.withdrawn)
        super().reached_withdrawn(record)

    def abort(self, halt: halts.Halt) -> NoReturn:
        if not self.aborted:
            self.halted_at = self._latest.get(getcurrent()), current_stack()
        super().abort(halt)

    def query(self, read: Callable[[], T]) -> T:
        if self.history.is_exported:
            self.abort(CannotReplay("The flow needs the run's database here. Replay the run by its id."))
        return super().query(read)

    def query_or(self, read: Callable[[], T], exported: Any) -> T:
        found: T = exported if self.history.is_exported else self.query(read)
        return found

    def report_outside_read(self, read: OutsideRead, file: str, line: int, instruction: int) -> None:
        super().report_outside_read(read, file, line, instruction)
        if read in (OutsideRead.SOCKET, OutsideRead.PROCESS) and not _is_inside("psycopg"):
            self._refuse(read.value[0])

    def refuse_write(self) -> None:
        """Halt, since a body that caught the refusal would take a path that the run never took."""
        if isinstance(getcurrent(), Fiber) and not _is_inside("bdb"):
            self._refuse("writes to the database")

    def _refuse(self, does: str) -> NoReturn:
        said = f"The flow's body {does}, which a replay does not let it do. Move that into a @bide.step."
        self.abort(CannotReplay(said))


def _is_inside(package: str) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.partition(".")[0] == package for module in modules)


@dataclass(frozen=True)
class Observation:
    replay: ObservedReplay
    ending: Ending | None
    problem: ReplayProblem | None  # as `check-flows` judges it
    secrets: list[str]  # that the pass has met


def observe(history: History, on_call: Callable[[MadeCall], None] = lambda made: None) -> Observation:
    """Replay a history from the top, running no step and saving nothing."""
    lookups = ClassLookups()
    while True:
        replay = ObservedReplay(history, lookups, on_call)
        current = Pass(replay)
        keys = without_keys() if history.is_exported else nullcontext()
        with suppress(halts.LateClass), keys, read_only(replay.refuse_write):
            problem = judge_pass(current, replay.saved)
            return Observation(replay, current.ending, problem, current.secrets)
