"""The two ways to add a call to a flow: `wait_for` parks it, and `record_once` writes with its history."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from recovery.base.durations import Duration, parse_moment
from recovery.deadlines.arm import disarm
from recovery.errors import BideError, TimedOut, storable
from recovery.models import WRITTEN, Call, CallState
from recovery.runs.branch import Branch, current_branch
from recovery.runs.code_manifest import save_manifest
from recovery.runs.failures import Failure, was_refused
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Lease, Record
from recovery.runs.monitor import unmonitored
from recovery.runs.replay import Replay
from recovery.runs.waits import WAIT_DUE, WaitKind
from recovery.runs.withdrawn_work import reopen
from recovery.values import JSON, Codec, canonical


def call_result(branch: Branch, record: Record, codec: Codec) -> Any:
    """Wait for the call's outcome. Return its saved result, or raise its saved error."""
    state = branch.wait(record)
    branch.replay.calls.outcomes.used(record)
    match state:
        case CallState.SUCCEEDED:
            return branch.replay.decode_result(record, codec)
        case CallState.FAILED:
            error = Failure.read(record.error).exception(record.id, branch.replay.lookups)
            vars(error).update(json.loads(record.result) if was_refused(record) else {})
            raise error
        case CallState.EXPIRED:
            raise TimedOut(f"{record} timed out.")
    branch.replay.abort(HistoryChanged())  # it is due an attempt that the caller did not expect


def refuse(replay: Replay, record: Record, refusal: BideError) -> None:
    """Record that the call was refused. The flow may catch the error, so each replay must raise it again."""
    record.state, record.error, record.due_at = CallState.FAILED, Failure.of(refusal).text, None
    record.result = json.dumps(vars(refusal), default=str)
    replay.save_marker(record)


@unmonitored
def wait_for(
    kind: WaitKind,
    name: str,
    arguments: Any,
    *,
    summary: str,
    due_at: Callable[[], datetime | timedelta | None] = lambda: None,
    opened: Callable[[Lease, Record], str | None] | None = None,
    codec: Codec = JSON,
    acts: bool = False,
    correlation: str | None = None,
    lock: Callable[[Lease], None] = lambda lease: None,
    parameters: Sequence[str] = (),
    shown: str = "",
    shown_differs: Callable[[Record], None] = lambda record: None,
    before_result: Callable[[Branch, Record], None] = lambda branch, record: None,
) -> Any:
    """Open a wait the first time, and park until it ends. Raises `TimedOut` at `due_at`.

    `arguments` must match on replay. `summary` completes "It is waiting for …". `opened` runs in the
    transaction that saves the wait, and may return its result at once, as JSON text. A wait that `acts`
    starts something outside, so like an effect it opens only after every earlier one has been revisited.
    `lock` takes whatever comes before the run in the lock order. `parameters` names the parts of
    `arguments`, unless that is a mapping. `shown` is a digest of whatever else people see of the wait, and
    `shown_differs` is called on a replay that gives another. `before_result` may wait for the
    outcome, and change it before the flow gets it.
    """
    branch = current_branch(f"The wait {name}")
    replay = branch.replay
    record = branch.match_call(kind.name, name, canonical(arguments, f"the arguments of {name}"), parameters)
    if record.state is not None and record.shown != shown and not (was_refused(record) or record.lost):
        shown_differs(record)
    while record.state is not None and branch.wait(record) == CallState.READY:
        reopen(replay, record, kind)
    if record.state is None:
        if acts:
            branch.before_effect(record)
        if isinstance(due := due_at(), timedelta):  # the two saved times must give this length back
            record.created_at = timezone.now()
            due = record.created_at + due
        record.summary, record.correlation, record.due_at = storable(summary, 500), correlation, due
        record.shown, record.read_outside = shown, replay.warnings.first_read is not None

        def open_wait() -> str | None:
            record.code = save_manifest() if kind.brings_answer or kind.asks_people else ""
            lock(replay.lease)
            replay.save(record)
            result = opened(replay.lease, record) if opened else None
            if result is not None:
                # Not resolve_wait: the run is awake, so its revision stays as it is.
                Call.objects.filter(id=record.id).update(
                    state=CallState.SUCCEEDED, result=result, settled_at=timezone.now(), inline=record.inline
                )
                disarm(WAIT_DUE, record.id)
            return result

        record.state = CallState.WAITING
        try:
            result = replay.checkpoint(open_wait) if opened else replay.write(open_wait)
        except BideError as refusal:
            refuse(replay, record, refusal)
        else:
            if result is not None:
                record.state, record.result = CallState.SUCCEEDED, result
                replay.calls.changed_here(record)
    before_result(branch, record)
    return call_result(branch, record, codec)


@unmonitored
def record_once(
    kind: str,
    name: str,
    arguments: Any,
    write: Callable[[Lease], Any],
    codec: Codec = JSON,
    parameters: Sequence[str] = (),
) -> Any:
    """Run `write`, which touches only the database, in the commit that records it and its result.

    With the kind "step", a deploy may drop the call. Any other kind must be revisited, as an effect must.
    """
    branch = current_branch(name)
    replay = branch.replay
    record = branch.match_call(kind, name, canonical(arguments, f"the arguments of {name}"), parameters)
    if record.state is None:
        branch.before_new(record)

        def write_and_record() -> None:
            replay.fence()
            record.result = codec.encode(write(replay.lease), "result")
            record.state, record.attempts, record.summary = CallState.SUCCEEDED, 1, WRITTEN
            replay.save(record)

        try:
            replay.checkpoint(write_and_record)
        except BideError as refusal:
            refuse(replay, record, refusal)
    return call_result(branch, record, codec)


def timeout_at(timeout: Duration | datetime | None) -> Callable[[], datetime | None]:
    """A `due_at` for `wait_for`. It is read only as the wait opens, so a deploy may change a timeout."""
    return lambda: None if timeout is None else parse_moment(timeout, "timeout")
