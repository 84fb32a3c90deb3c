"""The replay check: replay a parked run against this process's code, running and saving nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NoReturn, TypeVar
from uuid import UUID

from django.db import connection, transaction

from recovery.claims.claim import Claim
from recovery.errors import describe
from recovery.models import Run
from recovery.runs.halts import CodeMismatch, Diverged, Fatal, HistoryChanged, LateClass, StartOver
from recovery.runs.history import Lease, Record, Snapshot, position
from recovery.runs.outcomes import load_history
from recovery.runs.outside_reads import RunWarning
from recovery.runs.passes import Pass
from recovery.runs.replaced_steps import perhaps_renamed
from recovery.runs.replay import Replay
from recovery.runs.saved_errors.classes import ClassLookups

T = TypeVar("T")


@dataclass(frozen=True)
class ReplayProblem:
    verdict: Literal["blocks", "fails", "unsure"]
    reason: str


class ReadOnlyReplay(Replay):
    """A replay whose branches stop wherever a real pass would do work or write."""

    def before_work(self) -> NoReturn:
        self.scheduler.stop()

    def write(self, write: Callable[[], T]) -> T:
        self.scheduler.stop()

    def save_marker(self, record: Record) -> None:
        pass

    def write_metadata(self, write: Callable[[], object]) -> None:
        pass

    def refresh(self, after: Lease | None = None) -> None:
        self.calls.is_behind = False


def unheld_lease(run_id: UUID, workspace: str, flow: str, input: str) -> Lease:
    """A lease that no worker holds, under which nothing can be saved."""
    return Lease(Claim(run_id, run_id, workspace, timedelta(0)), flow, input, None, 0)


def check_replay(
    run: Run, warn: Callable[[list[RunWarning]], object] = lambda found: None
) -> ReplayProblem | None:
    """Why the code does not fit the run's history, or None if it does. `warn` gets the pass's warnings."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL transaction_read_only = on")
        lease = unheld_lease(run.id, run.workspace_id, run.flow, run.input)
        lookups = ClassLookups()
        try:
            while True:
                snapshot = load_history(run.id) or Snapshot(run.revision, None, [])
                replay = ReadOnlyReplay(lease, snapshot, lookups)
                with suppress(LateClass):
                    problem = judge_pass(Pass(replay), snapshot.calls)
                    warn(replay.warnings.take_new())
                    return problem
        finally:
            transaction.set_rollback(True)


def judge_pass(current: Pass, saved: list[Record]) -> ReplayProblem | None:
    replay = current.replay
    try:
        try:
            current.advance()
        finally:
            current.unwind()
        replay.raise_if_aborted()
    except (StartOver, HistoryChanged):
        return None
    except CodeMismatch as halt:
        # A new step in one branch may be all that kept this pass from the rest.
        if not (replay.deferred_effect and _new_work(replay, saved)):
            return ReplayProblem("blocks", str(halt))
    except Diverged as halt:
        return ReplayProblem("blocks", str(halt))
    except Fatal as halt:
        return ReplayProblem("fails", str(halt))
    error = current.ending and current.ending.error
    if type(error) is KeyboardInterrupt:
        raise error
    if isinstance(error, BaseException):
        return ReplayProblem("fails", describe(error))
    if not replay.calls.must_match:
        return None
    missed = min(replay.calls.must_match, key=position)
    if new := _new_work(replay, saved):
        said = f"It cannot be replayed past the new {new[0].kind} {new[0]} without running it."
        return ReplayProblem("unsure", f"{said} {perhaps_renamed(replay.calls, new[0])}".strip())
    if current.ending:
        return ReplayProblem(
            "unsure", f"It would finish without revisiting the recorded {missed.kind} {missed}."
        )
    return ReplayProblem("blocks", f"The code no longer reaches the recorded {missed.kind} {missed}.")


def _new_work(replay: Replay, saved: list[Record]) -> list[Record]:
    new = set(replay.calls.records.values()) - set(saved)
    return sorted((r for r in new if r.kind in ("step", "timer")), key=lambda r: r.id)
