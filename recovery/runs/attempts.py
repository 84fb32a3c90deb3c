"""One attempt of a step, an effect or a check: calling the user's function within its timeout."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection, connections
from django.utils import timezone, translation

from recovery.base.compat import shared_connection
from recovery.base.shutdown import is_interrupt
from recovery.base.threads import AbandonableThread, countdown
from recovery.errors import Misuse, TimedOut
from recovery.runs import spans, stragglers
from recovery.runs.connections import AbandonedConnections, LentConnections
from recovery.runs.context import CURRENT_CALL, isolated_context
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replay import BRANCH, Replay
from recovery.values import Codec

_ValueOrError = tuple[Any, BaseException | None]  # a value, or an error


@dataclass(frozen=True)
class AttemptResult:
    result: str = "null"
    error: BaseException | None = None
    non_retryable: bool = False  # another attempt would end the same way
    left_running: bool = False  # it overran, and its thread goes on
    warnings: Sequence[str] = ()  # how saving changed the result


@unmonitored
def invoke(
    record: Record,
    function: Callable[[], Any],
    codec: Codec,
    timeout: timedelta | None,
    late: Callable[[AttemptResult], object] = lambda outcome: None,
) -> AttemptResult:
    """Make one attempt, in a context of its own. `late` gets the outcome if it ends after its timeout."""
    branch, context = BRANCH.get(), isolated_context()
    assert branch
    context.run(CURRENT_CALL.set, record)
    call = partial(_call, record, function, codec, timeout)
    with branch.replay.lease.activity:
        if timeout is None:
            outcome = context.run(_lending_connections, record, call)
        else:
            outcome = _call_with_timeout(branch.replay, record, context, call, timeout, late)
    if outcome.error is not None:
        spans.log_failed_attempt(record, outcome.error)
    for change in outcome.warnings:
        branch.replay.warnings.add(RunWarning("converted", f"The {record.kind} {record.name}: {change}"))
    return outcome


def _call_with_timeout(
    replay: Replay,
    record: Record,
    context: Context,
    call: Callable[[], AttemptResult],
    timeout: timedelta,
    late: Callable[[AttemptResult], object],
) -> AttemptResult:
    """Give the call a thread of its own, which is abandoned at the timeout."""
    in_test = connection.in_atomic_block  # under bide.testing, the call must see the test's transaction

    # Django keeps these two for one thread only, although it keeps them in the context.
    zone, language = timezone.get_current_timezone(), translation.get_language()

    own = Future[AbandonedConnections]()

    def work() -> AttemptResult:
        timezone.activate(zone)
        if language:
            translation.activate(language)
        own.set_result(AbandonedConnections())
        if shared:
            connections["default"] = shared
        try:
            return call() if shared else _lending_connections(record, call)
        finally:
            if shared:
                del connections["default"]
            own.result().close()

    on_late = None if in_test else lambda ended: context.run(late, ended)
    thread = AbandonableThread[AttemptResult](lambda: context.run(work), record.name, on_late)
    with shared_connection() if in_test else nullcontext() as shared:
        thread.start()
        thread.wait(timeout.total_seconds())
    if not thread.abandon():
        return thread.outcome.result()
    cutting = ExitStack()
    cutting.enter_context(own.result().cut_off(gently=record.kind != "step"))
    thread.ended.add_done_callback(lambda _: cutting.close())
    if replay.may_be_compensated and not in_test:
        about = f"the {record.kind} {record}, which timed out but is still running"
        replay.write(lambda: stragglers.claim_until_done(replay.lease, about, thread.ended))
    return AttemptResult(error=_timeout_error(record, timeout), left_running=True)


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
    record: Record, function: Callable[[], Any], codec: Codec, timeout: timedelta | None
) -> AttemptResult:
    raised = None
    try:
        with spans.call(record):
            value, raised = _attempt(record, function, timeout)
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


def _attempt(record: Record, function: Callable[[], Any], timeout: timedelta | None) -> _ValueOrError:
    try:
        value = function()
        return async_to_sync(_await)(record, value, timeout) if inspect.isawaitable(value) else (value, None)
    except BaseException as error:
        return None, error


async def _await(record: Record, pending: Awaitable[Any], timeout: timedelta | None) -> _ValueOrError:
    """Await within the timeout. An error is returned, not raised: a future takes a falsy one for success."""
    limit = asyncio.timeout(None)
    timer = timeout and asyncio.create_task(_expire(limit, timeout))
    try:
        async with limit:
            return await pending, None
    except BaseException as error:
        if timeout and limit.expired() and isinstance(error, TimeoutError):
            return None, _timeout_error(record, timeout)
        return None, error
    finally:
        if timer:
            timer.cancel()


async def _expire(limit: asyncio.Timeout, timeout: timedelta) -> None:
    for pause in countdown(timeout.total_seconds()):
        await asyncio.sleep(pause)
    limit.reschedule(0)
