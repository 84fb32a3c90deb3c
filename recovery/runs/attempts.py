"""One attempt of a step, an effect or a check: calling the user's function within its timeout."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext, suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection
from django.utils import timezone, translation

from recovery.base.compat import outside_event_loop
from recovery.base.shutdown import is_interrupt
from recovery.base.threads import AbandonableThread, countdown
from recovery.base.transactions import persistently
from recovery.errors import Cancelled, Misuse, TimedOut, describe
from recovery.models import CallState
from recovery.runs import spans, stragglers
from recovery.runs.attempt_logs.recorder import Recorder
from recovery.runs.attempt_outputs import collect_outputs
from recovery.runs.branch import BRANCH
from recovery.runs.connections import AbandonedConnections, LentConnections
from recovery.runs.context import CURRENT_CALL, isolated_context
from recovery.runs.history import Lease, Record
from recovery.runs.monitor import unmonitored
from recovery.runs.outside_reads import RunWarning
from recovery.runs.progress import ATTEMPT, Attempt
from recovery.runs.side_connections import TestTransaction
from recovery.runs.tracebacks import coroutine_traceback
from recovery.runs.under_way import noted
from recovery.values import Codec
from recovery.values.secrets import mask_text

_ValueOrError = tuple[Any, BaseException | None]  # a value, or an error


_LOOK_FOR_CANCEL_SECONDS = 2


@dataclass(slots=True)
class AttemptResult:
    result: str = "null"
    error: BaseException | None = None
    non_retryable: bool = False  # another attempt would end the same way
    left_running: bool = False  # it overran, and its thread goes on
    warnings: Sequence[str] = ()  # how saving changed the result
    secrets: Sequence[str] = field(default=(), repr=False)  # which its error may quote

    @property
    def shown_error(self) -> str:
        """The error's type and message, for people."""
        return "" if self.error is None else mask_text(describe(self.error), self.secrets)


@unmonitored
def invoke(
    record: Record,
    function: Callable[[], Any],
    codec: Codec,
    timeout: timedelta | None,
    late: Callable[[AttemptResult], object] = lambda outcome: None,
    *,
    in_place: bool = False,
    recorder: Recorder | None = None,
) -> AttemptResult:
    """Make one attempt, in a context of its own. `late` gets the outcome if it ends after its timeout.

    It runs on the flow's thread if nothing else needs that meanwhile, or if it must run `in_place`.
    A caller that gives a `recorder` finishes it.
    """
    branch = BRANCH.get()
    assert branch
    replay, scheduler = branch.replay, branch.replay.scheduler
    attempt = Attempt(replay.lease, record, replay.test)
    # An effect's claim has counted this attempt in the database, and not yet in its record.
    number = record.attempts + (record.kind != "step" and record.state != CallState.CHECKING)
    log = recorder or Recorder(replay.lease, record, number, replay.test)
    context, call = _context_of(attempt), partial(_call, attempt, log, function, codec, timeout)
    with noted(replay.lease, record):
        if in_place or not (timeout is not None or scheduler.current.has_turn or scheduler.threads):
            with replay.lease.activity, outside_event_loop():
                outcome = context.run(_lending_connections, record, call)
        else:  # a step's thread is abandoned also if its branch is cancelled or loses
            interruptible = record.kind == "step" and scheduler.current.has_turn
            outcome = _call_on_a_thread(
                attempt,
                context,
                call,
                timeout,
                late,
                wait=lambda thread, seconds: scheduler.wait_for_thread(
                    thread.outcome, seconds, interruptible=interruptible
                ),
                may_be_compensated=lambda: replay.may_be_compensated,
            )
    for warning in conversion_warnings(record, outcome):
        replay.warnings.add(warning)
    if recorder is None:
        was_cancelled = outcome.left_running and scheduler.current.cancelled
        log.finish(None if was_cancelled else outcome.error, abandoned=outcome.left_running)
    return _logged(record, log, outcome)


def invoke_apart(
    lease: Lease,
    record: Record,
    function: Callable[[], Any],
    codec: Codec,
    timeout: timedelta | None,
    late: Callable[[AttemptResult], object],
) -> AttemptResult:
    """As `invoke`, on a worker that is not replaying the flow."""
    attempt = Attempt(lease, record, TestTransaction() if connection.in_atomic_block else None)
    log = Recorder(lease, record, record.attempts, attempt.test)
    context, call = _context_of(attempt), partial(_call, attempt, log, function, codec, timeout)
    if timeout is None:
        outcome = context.run(_lending_connections, record, call)
    else:
        outcome = _call_on_a_thread(attempt, context, call, timeout, late)
    log.finish(outcome.error, abandoned=outcome.left_running)
    return _logged(record, log, outcome)


def conversion_warnings(record: Record, outcome: AttemptResult) -> list[RunWarning]:
    return [RunWarning("converted", f"The {record.kind} {record.name}: {one}") for one in outcome.warnings]


def _context_of(attempt: Attempt) -> Context:
    context = isolated_context()
    context.run(CURRENT_CALL.set, attempt.record)
    context.run(ATTEMPT.set, attempt)
    return context


def _logged(record: Record, log: Recorder, outcome: AttemptResult) -> AttemptResult:
    if outcome.error is None or isinstance(outcome.error, Cancelled):
        return outcome
    spans.log_failed_attempt(record, outcome.error)
    return replace(outcome, secrets=log.secrets)


def _call_on_a_thread(
    attempt: Attempt,
    context: Context,
    call: Callable[[], AttemptResult],
    timeout: timedelta | None,
    late: Callable[[AttemptResult], object],
    wait: Callable[[AbandonableThread[AttemptResult], float], object] = AbandonableThread.wait,
    may_be_compensated: Callable[[], bool] = lambda: True,
) -> AttemptResult:
    """The thread is abandoned if it has not ended when `wait` returns."""
    record, test = attempt.record, attempt.test

    # Django keeps these two for one thread only, although it keeps them in the context.
    zone, language = timezone.get_current_timezone(), translation.get_language()

    own = Future[AbandonedConnections]()

    def work() -> AttemptResult:
        timezone.activate(zone)
        if language:
            translation.activate(language)
        own.set_result(AbandonedConnections())
        try:
            with test.joined() if test else nullcontext():
                return _lending_connections(record, call)
        finally:
            own.result().close()

    on_late = None if test else lambda ended: context.run(late, ended)
    thread = AbandonableThread[AttemptResult](lambda: context.run(work), record.name, on_late)
    thread.start()
    try:
        wait(thread, math.inf if timeout is None else timeout.total_seconds())
    finally:
        if is_abandoned := thread.abandon():
            # Before it is cut off, and so moves on.
            stood_at = coroutine_traceback(attempt.awaited) or attempt.expired_at or thread.traceback()
            _leave_running(attempt, thread.ended, own.result(), may_be_compensated())
    if not is_abandoned:
        return thread.outcome.result()
    error = Cancelled() if timeout is None else _timeout_error(record, timeout).with_traceback(stood_at)
    return AttemptResult(error=error, left_running=True)


def _leave_running(
    attempt: Attempt, ended: Future[None], own: AbandonedConnections, may_be_compensated: bool
) -> None:
    record, cutting = attempt.record, ExitStack()
    attempt.give_up()
    cutting.enter_context(own.cut_off(gently=record.kind != "step"))
    ended.add_done_callback(lambda _: cutting.close())
    if may_be_compensated and not attempt.test:
        about = f"the {record.kind} {record}, which is still running although the flow has gone on"
        with attempt.lease.activity:
            persistently(lambda: stragglers.claim_until_done(attempt.lease, about, ended))


def _timeout_error(record: Record, timeout: timedelta) -> TimedOut:
    return TimedOut(f"{record.name} did not finish within {timeout.total_seconds():g} s.")


def _lending_connections(record: Record, call: Callable[[], AttemptResult]) -> AttemptResult:
    lent = LentConnections()
    try:
        outcome = call()
    finally:
        left_open = lent.take_back(f"The {record.kind} {record.name}")
    if left_open and outcome.error is None:
        return replace(outcome, error=left_open, non_retryable=True)
    return outcome


def _call(
    attempt: Attempt, log: Recorder, function: Callable[[], Any], codec: Codec, timeout: timedelta | None
) -> AttemptResult:
    raised = None
    try:
        with spans.call(attempt.record):
            outputs = collect_outputs(attempt)
            log.begin(function)
            value, raised = _attempt(attempt, function, timeout)
            log.stop_capturing()
            if raised is None:
                outputs.start_over()
            outputs.flush()
            attempt.save_progress()
            if raised is not None:
                raise raised
    except BaseException as escaped:
        # contextlib writes to an error that passes through it, so a frozen one comes out as another.
        error = escaped if raised is None else raised
        if is_interrupt(error):
            raise error from None
        return AttemptResult(error=error, non_retryable=isinstance(error, Misuse))
    try:
        result, changes = codec.encode_result(value)
    except BaseException as error:  # a validator of the user's may raise anything
        return AttemptResult(error=error, non_retryable=True)
    return AttemptResult(result, warnings=changes)


def _attempt(attempt: Attempt, function: Callable[[], Any], timeout: timedelta | None) -> _ValueOrError:
    try:
        value = function()
        return async_to_sync(_await)(attempt, value, timeout) if inspect.isawaitable(value) else (value, None)
    except BaseException as error:
        return None, error


async def _await(attempt: Attempt, pending: Awaitable[Any], timeout: timedelta | None) -> _ValueOrError:
    """Await within the timeout. An error is returned, not raised: a future takes a falsy one for success."""
    limit, attempt.awaited = asyncio.timeout(None), pending
    watchers = [asyncio.create_task(_expire(attempt, limit, timeout))] if timeout else []
    if attempt.record.kind == "step":
        watchers.append(asyncio.create_task(_cancel_when_unwanted(attempt, asyncio.current_task())))
    try:
        async with limit:
            return await pending, None
    except BaseException as error:
        if timeout and limit.expired() and isinstance(error, TimeoutError):
            return None, _timeout_error(attempt.record, timeout).with_traceback(attempt.expired_at)
        return None, error
    finally:
        for watcher in watchers:
            watcher.cancel()


async def _expire(attempt: Attempt, limit: asyncio.Timeout, timeout: timedelta) -> None:
    for pause in countdown(timeout.total_seconds()):
        await asyncio.sleep(pause)
    attempt.expired_at = coroutine_traceback(attempt.awaited)
    limit.reschedule(0)


async def _cancel_when_unwanted(attempt: Attempt, task: Any) -> None:
    loop, unwanted, looking = asyncio.get_running_loop(), asyncio.Event(), None

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the attempt has ended, and its loop is closed
            loop.call_soon_threadsafe(unwanted.set)

    attempt.unwanted.add_done_callback(wake)
    while not unwanted.is_set():
        try:
            await asyncio.wait_for(unwanted.wait(), _LOOK_FOR_CANCEL_SECONDS)
        except TimeoutError:
            looking = looking if looking and not looking.done() else attempt.look_for_cancel()
    task.cancel()
