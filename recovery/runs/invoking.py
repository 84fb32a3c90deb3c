"""Calling a user's function, plain or async, within its timeout."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections
from django.utils import timezone, translation

from recovery.draining import is_interrupt
from recovery.errors import Misuse, TimedOut
from recovery.runs import stragglers, tracing
from recovery.runs.context import BRANCH, INSIDE, isolated_context
from recovery.runs.hot import Record
from recovery.runs.mistakes import RunWarning
from recovery.runs.monitor import unmonitored
from recovery.runs.replay import Replay
from recovery.values import Codec

_Ending = tuple[Any, BaseException | None]  # a value, or an error


@dataclass(frozen=True)
class Outcome:
    result: str = "null"
    error: BaseException | None = None
    hopeless: bool = False  # another attempt would end the same way
    left_running: bool = False  # it overran, and its thread goes on
    warnings: Sequence[str] = ()  # how saving changed the result


@unmonitored
def invoke(
    record: Record,
    function: Callable[[], Any],
    codec: Codec,
    timeout: timedelta | None,
    late: Callable[[Outcome], object] = lambda outcome: None,
) -> Outcome:
    """`late` gets the outcome of a call that ends after its timeout."""
    branch, context = BRANCH.get(), isolated_context()
    assert branch
    context.run(INSIDE.set, record)
    call = partial(_call, record, function, codec, timeout)
    if timeout is None:
        outcome = context.run(call)
    else:
        outcome = _on_a_thread(branch.replay, record, context, call, timeout, late)
    for change in outcome.warnings:
        branch.replay.warnings.add(RunWarning("converted", f"The {record.kind} {record.name}: {change}"))
    return outcome


def _on_a_thread(
    replay: Replay,
    record: Record,
    context: Context,
    call: Callable[[], Outcome],
    timeout: timedelta,
    late: Callable[[Outcome], object],
) -> Outcome:
    """Python cannot stop a thread. So the call gets one of its own, which is left behind at the timeout."""
    ended: Future[Outcome] = Future()
    thread_ended: Future[None] = Future()
    # Under bide.testing, everything must see the test's open transaction.
    shared = connections["default"] if connections["default"].in_atomic_block else None

    # Django keeps these two for one thread only, although it keeps them in the context.
    zone, language = timezone.get_current_timezone(), translation.get_language()

    def call_aside() -> None:
        timezone.activate(zone)
        if language:
            translation.activate(language)
        if shared:
            connections["default"] = shared
        try:
            outcome = call()
            ended.set_result(outcome)
        except InvalidStateError:
            if not shared:
                late(outcome)
        finally:
            thread_ended.set_result(None)
            if not shared:
                connections.close_all()

    if shared:
        shared.inc_thread_sharing()
    try:
        threading.Thread(target=context.run, args=[call_aside], name=record.name, daemon=True).start()
        wait([ended], min(timeout.total_seconds(), threading.TIMEOUT_MAX))
    finally:
        if shared:
            shared.dec_thread_sharing()
    if not ended.cancel():
        return ended.result()
    if replay.may_be_compensated and not shared:
        about = f"the {record.kind} {record}, which timed out but is still running"
        replay.write(lambda: stragglers.follow(replay.lease, about, thread_ended))
    return Outcome(error=_overran(record, timeout), left_running=True)


def _overran(record: Record, timeout: timedelta) -> TimedOut:
    return TimedOut(f"{record.name} did not finish within {timeout.total_seconds():g} s.")


def _call(record: Record, function: Callable[[], Any], codec: Codec, timeout: timedelta | None) -> Outcome:
    raised = None
    try:
        with tracing.call(record):
            value, raised = _attempt(record, function, timeout)
            if raised is not None:
                raise raised
    except BaseException as escaped:
        # contextlib writes to an error that passes through it, so a frozen one comes out as another.
        error = escaped if raised is None else raised
        if is_interrupt(error):
            raise error from None
        return Outcome(error=error, hopeless=isinstance(error, Misuse))
    try:
        result, changes = codec.encode_result(value)
    except BaseException as error:  # a validator of the user's may raise anything
        return Outcome(error=error, hopeless=True)
    return Outcome(result, warnings=changes)


def _attempt(record: Record, function: Callable[[], Any], timeout: timedelta | None) -> _Ending:
    try:
        value = function()
        return async_to_sync(_await)(record, value, timeout) if inspect.isawaitable(value) else (value, None)
    except BaseException as error:
        return None, error


async def _await(record: Record, pending: Awaitable[Any], timeout: timedelta | None) -> _Ending:
    """Returns the error, since a future takes one that is falsy for success."""
    limit = asyncio.timeout(timeout.total_seconds() if timeout else None)
    try:
        async with limit:
            return await pending, None
    except BaseException as error:
        if timeout and limit.expired() and isinstance(error, TimeoutError):
            return None, _overran(record, timeout)
        return None, error
