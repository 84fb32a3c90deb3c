"""Steps: run at least once, with their results and their backoff saved."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from recovery.errors import Invalid
from recovery.models import ENDED, Call, CallState
from recovery.runs.attempts import AttemptResult, invoke
from recovery.runs.branch import DUE, Branch, current_branch
from recovery.runs.calls import call_result
from recovery.runs.definitions import ONCE, Policy, Step
from recovery.runs.failures import Failure
from recovery.runs.history import Record
from recovery.runs.jobs import send_to_queue
from recovery.runs.monitor import unmonitored
from recovery.runs.outside_reads import OutsideRead
from recovery.values import JSON
from recovery.values.parts import SCALARS


class CallArguments:
    """A call's arguments as they were when it was made, however much later it is attempted."""

    def __init__(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._step, self._given = step, (args, kwargs)
        self._kept = self._used = self._given
        self._are_scalars = all(type(value) in SCALARS for value in (*args, *kwargs.values()))
        self.text = step.arguments(args, kwargs)

    def keep_for(self, branch: Branch, record: Record) -> None:
        branch.replay.observe_arguments(record, self._step, *self._given)
        if record.state not in ENDED and not self._are_scalars and len(branch.replay.scheduler.fibers) > 1:
            with suppress(Exception):  # they hold what cannot be copied, such as a lock
                self._kept = self._step.copy(*self._given)

    def bind(self, function: Callable[..., Any], record: Record) -> Callable[[], Any]:
        at_once = record.inline or self._kept is self._given
        self._used = args, kwargs = self._given if at_once else self._step.copy(*self._kept)
        return partial(function, *args, **kwargs)

    def report_mutation(self, branch: Branch) -> None:
        """Warn if an attempt has changed them. Call it once that is saved."""
        if self._are_scalars:
            return
        with suppress(Invalid, RuntimeError):  # they now hold what cannot be written, or are being changed
            if self._step.arguments(*self._used) == self.text:
                return
        code = getattr(inspect.unwrap(self._step.function), "__code__", None)
        file, line = (code.co_filename, code.co_firstlineno) if code else (self._step.full_name, 0)
        branch.replay.report_outside_read(OutsideRead.MUTATION, file, line, 0)


@unmonitored
def run_step(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, codec, arguments = current_branch(step.name), step.result, CallArguments(step, args, kwargs)
    record = branch.match_call("step", step.name, arguments.text)
    arguments.keep_for(branch, record)
    while branch.wait(record) in DUE:
        with branch.turn(record, in_place=step.in_place) as granted:
            if granted:
                _attempt(branch, record, step, arguments)
    return call_result(branch, record, codec)


def _attempt(branch: Branch, record: Record, step: Step, arguments: CallArguments) -> None:
    replay = branch.replay
    if record.state is None:
        branch.before_new(record)
        if step.acts:
            branch.after_cancelled_effects(record)
    replay.before_work()
    if step.queue:
        return send_to_queue(branch, record, step, arguments.bind(step.encode_call, record))
    record.attempts += 1
    function = arguments.bind(step.function, record)
    ended = invoke(record, function, step.result, step.policy.timeout, in_place=step.in_place)
    if not replay.scheduler.current.cancelled:
        apply_outcome(record, ended, step.policy)
        replay.write(lambda: replay.save(record))
        arguments.report_mutation(branch)


def apply_outcome(call: Record | Call, ended: AttemptResult, policy: Policy) -> None:
    """Set the state that follows an attempt whose outcome is known."""
    call.result, call.due_at = ended.result if ended.error is None else "null", None
    if ended.error is None:
        call.state, call.error = CallState.SUCCEEDED, ""
        return
    failure = Failure.of(ended.error).masking(ended.secrets)
    call.error = failure.text
    retry = policy.retry if policy.may_retry(ended.error) and not ended.non_retryable else ONCE.retry
    call.due_at = retry.after_failure(call, str(failure))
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
        self._record = (
            self._match_call() if (branch.path, self._name, 1) in branch.replay.calls.records else None
        )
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
            apply_outcome(record, ended, ONCE)
            replay.write(lambda: replay.save(record))
            call_result(self._branch, record, JSON)
        elif ended.error:
            raise ended.error
