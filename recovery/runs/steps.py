"""Steps: run at least once, with their results and their backoff saved."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from recovery.base.retry import Retry
from recovery.errors import Invalid
from recovery.models import Call, CallState
from recovery.runs.attempts import AttemptResult, invoke
from recovery.runs.calls import call_result
from recovery.runs.definitions import Step
from recovery.runs.failures import Failure
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.outside_reads import OutsideRead
from recovery.runs.replay import Branch, current_branch
from recovery.values import JSON
from recovery.values.parts import SCALARS


@unmonitored
def run_step(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, codec = current_branch(step.name), step.result
    arguments = step.arguments(args, kwargs)
    record = branch.match_call("step", step.name, arguments)
    if record.state is None:
        branch.before_new(record)
    if record.state in (None, CallState.READY):
        branch.replay.before_work()
        record.attempts += 1
        ended = invoke(record, lambda: step.function(*args, **kwargs), codec, step.policy.timeout)
        apply_outcome(record, ended, step.policy.retry)
        branch.replay.write(lambda: branch.replay.save(record))
        report_mutation(branch, step, arguments, args, kwargs)
    return call_result(branch, record, codec)


def report_mutation(
    branch: Branch, step: Step, before: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Warn if an attempt has changed its arguments, which were `before`. Call it once that is saved."""
    if all(type(value) in SCALARS for value in (*args, *kwargs.values())):
        return
    with suppress(Invalid, RuntimeError):  # they now hold what cannot be written, or are being changed
        if step.arguments(args, kwargs) == before:
            return
    code = getattr(inspect.unwrap(step.function), "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else (step.full_name, 0)
    branch.replay.report_outside_read(OutsideRead.MUTATION, file, line, 0)


def apply_outcome(call: Record | Call, ended: AttemptResult, retry: Retry) -> None:
    """Set the state that follows an attempt whose outcome is known."""
    call.result, call.due_at = ended.result if ended.error is None else "null", None
    if ended.error is None:
        call.state, call.error = CallState.SUCCEEDED, ""
        return
    failure = Failure.of(ended.error)
    call.error = failure.text
    call.due_at = (Retry(attempts=1) if ended.non_retryable else retry).after_failure(call, str(failure))
    call.state = CallState.WAITING if call.due_at else CallState.FAILED


class PreparatoryStep:
    """Users' code that prepares a wait, such as reading a file to send. It is recorded only if it fails.

    Make it just before the wait, which is named `before`. Replay skips the code, so a step inside it must
    not be counted, and a failure that the flow caught must come again. A success is not recorded, since a
    fork or a late resume must prepare afresh.
    """

    def __init__(self, label: str, before: str) -> None:
        self._branch = branch = current_branch(before)
        self._name = f"{label} {before!s:.150} {branch.counts[before] + 1}"
        self._record = self._match_call() if (branch.path, self._name, 1) in branch.replay.records else None
        if self._record and self._record.state == CallState.FAILED:
            branch.count(before)  # as the pass that failed did
            call_result(branch, self._record, JSON)

    def _match_call(self) -> Record:
        return self._branch.match_call("step", self._name, "{}")

    def run(self, function: Callable[[], None]) -> None:
        record, replay = self._record or self._match_call(), self._branch.replay
        ended = invoke(record, function, JSON, None)
        if record.state == CallState.READY or (record.state is None and ended.error):
            record.attempts += 1
            apply_outcome(record, ended, Retry(attempts=1))
            replay.write(lambda: replay.save(record))
            call_result(self._branch, record, JSON)
        elif ended.error:
            raise ended.error
