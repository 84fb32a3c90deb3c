"""The replay check: replay a parked run against this process's code, running and saving nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeVar

from django.db import connection, transaction

from recovery.claims.claim import Claim
from recovery.errors import describe
from recovery.models import Run
from recovery.runs.executor import run_pass
from recovery.runs.halts import CodeMismatch, Diverged, Fatal, Parked, StartOver
from recovery.runs.history import Lease, Record, position
from recovery.runs.outcomes import load_history
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replay import BRANCH, Replay

T = TypeVar("T")


@dataclass(frozen=True)
class ReplayProblem:
    verdict: Literal["blocks", "fails", "unsure"]
    reason: str


class _ReadOnlyReplay(Replay):
    """A replay whose branches park wherever a real pass would do work or write."""

    def before_work(self) -> None:
        if branch := BRANCH.get():
            branch.parked = True
        raise Parked

    def write(self, write: Callable[[], T]) -> T:
        self.before_work()
        raise Parked

    def save_marker(self, record: Record) -> None:
        pass

    def write_metadata(self, write: Callable[[], object]) -> None:
        pass


def check_replay(
    run: Run, warn: Callable[[list[RunWarning]], object] = lambda found: None
) -> ReplayProblem | None:
    """Why the code does not fit the run's history, or None if it does. `warn` gets the pass's warnings."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL transaction_read_only = on")
        _, saved = load_history(run.id) or (0, [])
        claim = Claim(run.id, run.id, run.workspace_id, timedelta(0))
        replay = _ReadOnlyReplay(
            Lease(claim, run.flow, run.input, None, run.revision, False), run.revision, saved
        )
        try:
            return _judge(replay, saved)
        finally:
            warn(replay.warnings.all())
            transaction.set_rollback(True)


def _judge(replay: Replay, saved: list[Record]) -> ReplayProblem | None:
    try:
        body, _, error = run_pass(replay)
    except StartOver:
        return None
    except CodeMismatch as halt:
        # A new step in one branch may be all that kept this pass from the rest.
        if not (replay.deferred_effect and _new_work(replay, saved)):
            return ReplayProblem("blocks", str(halt))
        body, error = None, None
    except Diverged as halt:
        return ReplayProblem("blocks", str(halt))
    except Fatal as halt:
        return ReplayProblem("fails", str(halt))
    if type(error) is KeyboardInterrupt:
        raise error
    if error is not None and body and not body.parked:
        return ReplayProblem("fails", describe(error))
    if not replay.must_match:
        return None
    missed = min(replay.must_match, key=position)
    if new := _new_work(replay, saved):
        return ReplayProblem(
            "unsure", f"It cannot be replayed past the new {new[0].kind} {new[0]} without running it."
        )
    if body and not body.parked:
        return ReplayProblem(
            "unsure", f"It would finish without revisiting the recorded {missed.kind} {missed}."
        )
    return ReplayProblem("blocks", f"The code no longer reaches the recorded {missed.kind} {missed}.")


def _new_work(replay: Replay, saved: list[Record]) -> list[Record]:
    new = set(replay.records.values()) - set(saved)
    return sorted((r for r in new if r.kind in ("step", "timer")), key=lambda r: r.id)
