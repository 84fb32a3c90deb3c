"""Run flows in a test: real PostgreSQL, no Redis, no worker, and a clock that the test moves.

    def test_a_large_refund_needs_approval(flows):
        run = flows.start(refund, {"order": "A-17"})
        flows.approve(run.task)
        assert run.result == "paid"

`flows` is a pytest fixture. Elsewhere, enter a `Harness` yourself, on a test database.
"""

import os
import signal
import threading
import warnings
from asyncio import CancelledError
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from uuid import UUID

import time_machine

import bide
from recovery.base.durations import Duration, parse_duration
from recovery.base.redis_client import redis_state
from recovery.base.shutdown import INTERRUPTS, set_draining
from recovery.control.replays.outcome import Replayed as Replayed, ReplayError as ReplayError
from recovery.runs.context import CURRENT_CALL
from recovery.runs.outside_reads import FlowWarning, RunWarning

if TYPE_CHECKING:
    from humantasks.models import Task
    from recovery.models import Run

_MOST_FIRES = 100_000
_ROUNDING = timedelta(milliseconds=1)  # deadlines round up to this


class Started:
    """A run under test. Each property reads it afresh."""

    def __init__(self, id: UUID) -> None:
        self.id = id

    @property
    def row(self) -> "Run":
        from recovery.models import Run

        return Run.objects.get(id=self.id)

    @property
    def status(self) -> str:
        return self.row.status

    @property
    def reason(self) -> str:
        """Why it is waiting, blocked or failed."""
        from recovery.runs.status import reason

        return reason(self.row)

    @property
    def traceback(self) -> str:
        """Where it failed, down to the step's own line. Empty unless it has failed."""
        from recovery.runs.attempt_logs.reading import traceback_of
        from recovery.runs.causes import Reader

        return traceback_of(self.row, Reader())

    def logs(self, name: str | None = None) -> str:
        """What its steps, or those of this name, have logged and printed. It needs `BIDE_STEP_LOGS`."""
        attempts = self.row.attempt_logs.order_by("id")
        return "".join(one.output for one in (attempts.filter(name=name) if name else attempts))

    @property
    def result(self) -> Any:
        """Raises `RunFailed` if it failed or was cancelled."""
        from recovery.models import FINISHED
        from recovery.runs.handle import RunHandle

        if self.status not in FINISHED:
            raise AssertionError(f"The run has no result: it is {self.status}. {self.reason}")
        return RunHandle[Any](self.id).result()

    def state(self) -> dict[str, Any]:
        """What it has published, by key."""
        from recovery.runs.output_readers import state_of

        return state_of(self.id)

    def stream(self, name: str) -> list[Any]:
        """The items of a stream so far, without those that a restart has made void."""
        from recovery.runs.output_readers import StreamReader

        reader, items = StreamReader(self.id, name), []
        while not reader.is_caught_up:
            items += reader.read()
        return items

    @property
    def warnings(self) -> list[RunWarning]:
        """Each has a `kind`, a `message`, and the `file` and `line` that caused it."""
        from recovery.runs.warning_store import warnings_of

        return warnings_of(self.row)

    @property
    def rejected_signals(self) -> list[str]:
        """Why each payload that did not fit its `receive` was rejected, oldest first."""
        from recovery.models import IN_ORDER

        return list(self.row.rejected_signals.order_by(*IN_ORDER).values_list("rejection", flat=True))

    @property
    def tasks(self) -> "list[Task]":
        """Its open tasks, oldest first."""
        return list(self.row.tasks.filter(status="open").order_by("id"))

    @property
    def task(self) -> "Task":
        """Its one open task, or if it has none, the one of its descendants."""
        from humantasks.models import Task

        tasks = self.tasks or list(Task.objects.filter(root_id=self.id, status="open"))
        if len(tasks) != 1:
            raise AssertionError(f"The run has {len(tasks)} open tasks. It is {self.status}. {self.reason}")
        return tasks[0]


def replay(path: str | os.PathLike[str]) -> Replayed:
    """Replay a file from `bide runs export` against the flows that are loaded. It needs no database.

    Raises `ReplayError` if the code diverges, gives another result or fails in a new way, or if the replay
    cannot tell. A run that fails as it did is returned, with the verdict "same_failure".
    """
    bide._set_up()
    from recovery.control.replays.history_file import read_history
    from recovery.control.replays.verdicts import replay_history

    outcome = replay_history(read_history(Path(path))).outcome
    if outcome.verdict in ("diverged", "different_result", "new_failure", "unsure"):
        raise ReplayError(outcome)
    return outcome


def _interrupt(*_: object) -> None:
    """Ctrl-C stops the tests, where any other KeyboardInterrupt in a step only fails that step."""
    set_draining()
    raise KeyboardInterrupt


def _is_test_interrupt(error: BaseException) -> bool:
    """Whether an error is pytest's `fail`, `skip` or timeout, or a test's BaseException in a flow's body."""
    if any(kind.__name__ == "OutcomeException" for kind in type(error).__mro__):
        return True
    standard = (
        Exception | SystemExit | KeyboardInterrupt | GeneratorExit | CancelledError | BaseExceptionGroup
    )
    return CURRENT_CALL.get() is None and not isinstance(error, standard)


class Harness:
    """Every method that changes something also runs whatever that makes due."""

    def __enter__(self) -> Self:
        from recovery.runs.warning_store import run_warned

        self._warnings: list[RunWarning] = []
        with ExitStack() as stack:
            INTERRUPTS.append(_is_test_interrupt)
            stack.callback(INTERRUPTS.remove, _is_test_interrupt)
            run_warned.connect(self._keep_warning)
            stack.callback(run_warned.disconnect, self._keep_warning)
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, _interrupt))
                stack.callback(set_draining, False)
            stack.callback(setattr, redis_state, "muted", redis_state.muted)
            redis_state.muted = True
            self._clock = stack.enter_context(time_machine.travel(datetime.now(UTC)))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _keep_warning(self, warning: RunWarning, **_: Any) -> None:
        """Issue it later: a warning that the test turns into an error must not raise inside the engine."""
        self._warnings.append(warning)

    @property
    def now(self) -> datetime:
        return datetime.now(UTC)

    def start(self, flow: Any, input: Mapping[str, Any] | None = None, **options: Any) -> Started:
        handle: Any = bide.start(flow, input, **options)
        self.settle()
        return Started(handle.id)

    def signal(self, correlation: str, payload: Any = None, **options: Any) -> None:
        bide.signal(correlation, payload, **options)
        self.settle()

    def cancel(self, run: Started) -> None:
        bide.cancel(run.id)
        self.settle()

    def retry(self, run: Started) -> None:
        from recovery.runs.lifecycle import retry_run

        retry_run(run.id)
        self.settle()

    def fork(self, run: Started, at: str, *, effects: Literal["reuse", "repeat"] | None = None) -> Started:
        """Fork a finished run at a call, named as its page names it: "charge", or "charge #2"."""
        from recovery.control.forks import fork_run

        calls = {str(call): call.id for call in run.row.calls.filter(lost=False)}
        if at not in calls:
            raise AssertionError(f"The run has no call {at!r}. It has: {', '.join(calls)}.")
        forked = Started(fork_run(run.id, calls[at], effects=effects))
        self.settle()
        return forked

    def approve(
        self, task: "Task", *, by: str = "tester", values: Any = None, comment: str = "", **extra: Any
    ) -> None:
        """Answer as `by`, who need not exist or be an assignee. A quorum needs different names."""
        self.answer(task, "approved", by=by, values=values, comment=comment, **extra)

    def reject(
        self, task: "Task", *, by: str = "tester", values: Any = None, comment: str = "", **extra: Any
    ) -> None:
        self.answer(task, "rejected", by=by, values=values, comment=comment, **extra)

    def answer(
        self,
        task: "Task",
        outcome: str,
        *,
        by: str = "tester",
        values: Any = None,
        comment: str = "",
        **extra: Any,
    ) -> None:
        """Give any of the task's outcomes. Raises `Forbidden` if its `exclude` names `by`."""
        from humantasks.kinds import kind_of
        from humantasks.tasks.completion import BeingDecided, answer

        # A field that echoes what the person saw, such as a proposal's hash, fills itself in.
        kind = kind_of(task)
        seen = {name: value for name, value in kind.detail(task).items() if name in kind.extra_fields}
        try:
            answer(task, by, outcome, values, comment, seen | extra)
        except BeingDecided:
            self.settle()  # as a worker would, while the answer waits
            answer(task, by, outcome, values, comment, seen | extra)
        self.settle()

    def resolve(self, run: Started, resolution: str, result: Any = None) -> None:
        """Resolve the oldest open recovery action of a run."""
        from recovery.claims import recovery_actions

        action = run.row.actions.filter(state="open").earliest("id")
        recovery_actions.resolve(action.id, resolution, version=action.version, by="tester", result=result)
        self.settle()

    def advance(self, duration: Duration) -> None:
        """Move the clock, stopping at each deadline on the way."""
        self._advance(parse_duration(duration))

    def jump(self, duration: Duration) -> None:
        """Move the clock and fire nothing, as if every worker were down."""
        self._clock.shift(parse_duration(duration))

    def settle(self) -> None:
        """Fire whatever is due, such as a run that the code under test started."""
        self._advance(timedelta(0))

    def _advance(self, left: timedelta) -> None:
        from recovery.deadlines.dispatcher import fire
        from recovery.models import Deadline, Pause

        due = Deadline.objects.exclude(queue__in=Pause.objects.values("queue")).order_by("due_at", "id")
        for _ in range(_MOST_FIRES):
            # The clock also ticks. Only jumps count, so that three days are enough for three sleeps of one.
            row = due.filter(due_at__lte=self.now + left + _ROUNDING).first()
            jump = max(row.due_at - self.now if row else left, timedelta(0))
            self._clock.shift(jump)
            if row is None:
                return
            left = max(left - max(jump - _ROUNDING, timedelta(0)), timedelta(0))
            fire(row.kind, row.key, str(row.token))
            while self._warnings:
                found = self._warnings.pop(0)
                warnings.warn_explicit(str(found), FlowWarning, found.file or __file__, found.line)
        raise AssertionError(f"{_MOST_FIRES:,} deadlines fired and more are due. Does a flow loop for ever?")
