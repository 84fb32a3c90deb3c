"""Steps: run at least once, with their results and their backoff saved."""

import inspect
from contextlib import suppress
from typing import Any

from recovery.errors import Invalid
from recovery.models import Call
from recovery.models.runs import CallState
from recovery.retry import Retry
from recovery.runs.context import current_branch
from recovery.runs.definitions import Step
from recovery.runs.failures import Failure
from recovery.runs.hot import Record
from recovery.runs.invoking import Outcome, invoke
from recovery.runs.mistakes import Mistake
from recovery.runs.monitor import unmonitored
from recovery.runs.recording import outcome
from recovery.runs.replay import Branch
from recovery.values.parts import SCALARS


@unmonitored
def run_step(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, codec = current_branch(step.name), step.result
    arguments = step.arguments(args, kwargs)
    record = branch.visit("step", step.name, arguments)
    if record.state is None:
        branch.before_new(record)
    if record.state in (None, CallState.READY):
        branch.before_work()
        record.attempts += 1
        ended = invoke(record, lambda: step.function(*args, **kwargs), codec, step.policy.timeout)
        conclude(record, ended, step.policy.retry)
        branch.replay.write(lambda: branch.replay.save(record))
        notice_mutation(branch, step, arguments, args, kwargs)
    return outcome(branch, record, codec)


def notice_mutation(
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
    branch.replay.notice(Mistake.MUTATION, file, line, 0)


def conclude(call: Record | Call, ended: Outcome, retry: Retry) -> None:
    """Set the state that follows an attempt whose outcome is known."""
    call.result, call.due_at = ended.result, None
    if ended.error is None:
        call.state, call.error = CallState.SUCCEEDED, ""
        return
    failure = Failure.of(ended.error)
    call.error = failure.text
    call.due_at = (Retry(attempts=1) if ended.hopeless else retry).after_failure(call, str(failure))
    call.state = CallState.WAITING if call.due_at else CallState.FAILED
