"""One activation of a run: replay its flow under its lease, and park or finish it."""

import asyncio
import random
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import structlog
from django.utils import timezone

from recovery.base.durations import span
from recovery.base.transactions import persistently, transition
from recovery.deadlines import pubsub
from recovery.deadlines.arm import NewDeadline
from recovery.errors import describe
from recovery.models import LATEST_NUMBER, Call, CallState, Closure, Status
from recovery.runs import halts, queries, spans, stragglers, warm
from recovery.runs.blocks import announce_block, block_diverged
from recovery.runs.continuations import continue_as_new
from recovery.runs.failures import Failure, was_refused
from recovery.runs.history import Lease, Record, position
from recovery.runs.leases import LEASES, hand_back_mismatch
from recovery.runs.lifecycle import REPORT, end_run
from recovery.runs.passes import Pass
from recovery.runs.replay import Replay
from recovery.runs.saved_errors.classes import ClassLookups
from recovery.runs.siblings import call_of, grouped, uncaught_calls
from recovery.runs.tracebacks import CallTraceback, format_error, print_traceback
from recovery.runs.under_way import named, reported
from recovery.runs.unknown_effects import UNKNOWN_EFFECT
from recovery.runs.waits import TIMEOUT, TIMER, WAIT_KINDS, withdraw_waits
from recovery.runs.warning_store import save_warnings
from recovery.values.secrets import mask_text

log = structlog.get_logger(__name__)


def activate(lease: Lease) -> None:
    # If the run is cancelled meanwhile, a straggler's claim replaces its lease and is renewed instead.
    with LEASES.renewed(lease.claim, stragglers.STRAGGLERS), spans.activation(lease), reported(lease):
        try:
            _replay_until_saved(lease)
        except halts.Halt as halt:
            with lease.activity:
                persistently(partial(_handle_halt, lease, halt))


def _handle_halt(lease: Lease, halt: halts.Halt) -> None:
    match halt:
        case halts.LeaseLost():
            log.info("the run was cancelled or taken over, so this worker leaves it")
            stragglers.remove(lease.id)
        case halts.Drain():
            _release(lease, Status.QUEUED, Closure.SHUTDOWN, then=NewDeadline.of(queries.WAKE))
        case halts.Contended():
            soon = timezone.now() + timedelta(seconds=random.uniform(0.5, 1))
            _release(lease, Status.QUEUED, Closure.WAITING_EVENT, then=NewDeadline.of(queries.WAKE, soon))
        case halts.CodeMismatch():
            hand_back_mismatch(lease, halt)
        case halts.Diverged():
            block_diverged(lease, halt)
        case halts.Fatal():
            _fail(lease, str(halt), retryable=isinstance(halt, halts.Forbidden))
        case halts.StartOver():
            continue_as_new(lease, str(halt))


def _replay_until_saved(lease: Lease) -> None:
    if warm.resume(lease, _go_on):
        return
    lookups = ClassLookups()
    replay = Replay(lease, lease.history, lookups) if lease.history else Replay.load(lease, lookups)
    while True:
        try:
            return warm.begin(Pass(replay), _go_on)
        except (halts.HistoryChanged, halts.LateClass):
            replay = Replay.load(lease, lookups)


def _go_on(current: Pass, stay_warm: Callable[[], bool]) -> bool:
    """Run a pass until its run is parked or finished. True if the pass is left suspended, to go on later."""
    replay = current.replay
    while True:
        try:
            current.advance()
            parking = None if current.ending else _Parking.of(replay)
            is_warm = parking is not None and parking.unknown is None and stay_warm()
            if not is_warm:
                current.unwind()
                replay.raise_if_aborted()
        except BaseException:
            current.unwind()
            raise
        finally:
            if warnings := replay.warnings.take_new():
                replay.write(partial(save_warnings, replay.lease, warnings))
        if parking is None:
            return _finish(current)
        if replay.write(partial(_park, replay, parking)):
            return is_warm
        if not is_warm:
            raise halts.HistoryChanged
        replay.refresh()


def _finish(current: Pass) -> bool:
    assert current.ending
    replay, (result, error) = current.replay, current.ending
    if error is None:
        replay.write(lambda: _succeed(replay, result))
    else:
        _fail_on(replay, error, current.secrets)
    return False


def _release(
    lease: Lease,
    status: Status,
    closure: Closure,
    *,
    revision: int | None = None,
    result: str = "null",
    then: NewDeadline | None = None,
) -> bool:
    written = queries.release_run(
        lease.run_id, lease.id, status, closure, revision=revision, result=result, then=then
    )
    if written == "changed":
        raise halts.HistoryChanged
    if written == "lost":
        stragglers.remove(lease.id)
    return written == "saved"


class _Parking(NamedTuple):
    closure: Closure
    unknown: Record | None  # a call that an operator must decide about

    @classmethod
    def of(cls, replay: Replay) -> "_Parking":
        waiting, kinds = replay.scheduler.waiting, +replay.scheduler.waiting_kinds
        if not waiting:
            raise halts.Forbidden(
                "Its tasks wait for each other, and none waits for a step or for the outside."
            )
        closures = {WAIT_KINDS[kind].parks_as for kind in kinds if kind in WAIT_KINDS}
        if "effect" in kinds and any(record.state == CallState.RUNNING for record in waiting):
            closures.add(Closure.WAITING_EVENT)
        ranked = (Closure.WAITING_APPROVAL, Closure.WAITING_EVENT, Closure.WAITING_TIMER)
        closure = next((closure for closure in ranked if closure in closures), Closure.WAITING_EVENT)
        unknown = [record for record in replay.calls.unknown if record in waiting]
        return cls(closure, min(unknown, key=position, default=None))


def _park(replay: Replay, parking: _Parking) -> bool:
    """Park or block the run. False if something has happened since the pass last looked."""
    try:
        if parking.unknown:
            _block(replay, parking.unknown)
        else:
            _release(replay.lease, Status.WAITING, parking.closure, revision=replay.calls.revision)
    except halts.HistoryChanged:
        return False
    if replay.raced:
        pubsub.publish(replay.lease.run_id)
    return True


@transition
def _block(replay: Replay, unknown: Record) -> None:
    if _release(replay.lease, Status.BLOCKED, Closure.BLOCKED, revision=replay.calls.revision):
        lease = replay.lease
        if unknown.kind == "effect":  # its action was resolved with "fail", if this is a retried compensation
            UNKNOWN_EFFECT.open(
                unknown.id, unknown.stop_reason, workspace=lease.workspace, run_id=lease.run_id
            )
        announce_block(lease.run_id, unknown.stop_reason)


def _succeed(replay: Replay, result: str) -> None:
    lease = replay.lease

    def finish() -> bool:
        report = NewDeadline.of(REPORT) if lease.parent_call_id else None
        return _release(lease, Status.SUCCEEDED, Closure.COMPLETED, result=result, then=report)

    def finish_and_withdraw() -> None:
        if finish():
            withdraw_waits(Call.objects.filter(run_id=lease.run_id))

    # A wait is still open here only if a deploy took it out of the code.
    pending = (CallState.WAITING, CallState.READY, CallState.UNKNOWN)
    if any(record.state in pending and not record.lost for record in replay.calls.records.values()):
        transition(finish_and_withdraw)()
    else:
        finish()
    pubsub.publish(lease.run_id)


def _fail_on(replay: Replay, error: BaseException, secrets: list[str]) -> None:
    uncaught, traceback = uncaught_calls(replay, error), mask_text(flow_traceback(replay, error), secrets)
    while tasks := grouped(error):
        error = tasks[0]
    call_id = call_of(error) or call_of(error.__cause__)
    call = next((record for record in replay.calls.records.values() if record.id == call_id), None)
    reason = describe(error)
    if call and call_of(error) and not was_refused(call):
        failure = Failure.read(call.error)
        reason = f"The {call.kind} {call} failed. {call.stop_reason or failure}"
    elif type(error) is TimeoutError and isinstance(error.__cause__, asyncio.CancelledError):
        reason += replay.query(lambda: _given_up(replay.lease))
    reason = mask_text(reason, secrets)
    failed = {"failed_call_id": call_id, "failed_siblings": [one for one in uncaught if one != call_id]}
    replay.write(lambda: _fail(replay.lease, reason, traceback=traceback, retryable=True, **failed))
    print_traceback(f"The run {replay.lease.run_id} of {replay.lease.flow} failed:", traceback)


def flow_traceback(replay: Replay, error: BaseException) -> str:
    """The flow's traceback, which goes on into each step that raised a part of the error."""
    records = {record.id: record for record in replay.calls.records.values()}

    def saved(one: BaseException) -> CallTraceback | None:
        record = records.get(call_id) if (call_id := call_of(one)) else None
        if record is None or not record.error:
            return None
        failure = Failure.read(record.error)
        return CallTraceback(record.id, failure.type_name, failure.shown_traceback)

    return format_error(error, saved)


def _given_up(lease: Lease) -> str:
    """Name what the latest `asyncio.wait_for` or `timeout` to run out has cancelled. Its error is blank."""
    calls = Call.objects.filter(run_id=lease.run_id).defer("result", "error").annotate(latest=LATEST_NUMBER)
    timer = (
        calls.filter(kind=TIMER.name, summary=TIMEOUT, state=CallState.SUCCEEDED).order_by("-latest").first()
    )
    if timer is None or timer.due_at is None:
        return ""
    after, others = span(timer.due_at - timer.created_at), calls.exclude(summary=TIMEOUT)
    if cancelled := others.filter(cancelled=True, latest__gt=timer.latest or 0).order_by("number"):
        return f": the flow gave up waiting for {named(list(cancelled))} after {after}."
    # An effect that has been claimed is not cancelled, but outlasts the timeout.
    last = others.order_by("-latest").first()
    return f": its timeout of {after} ran out{f', and its last call was {named([last])}' if last else ''}."


@transition
def _fail(lease: Lease, reason: str, **details: object) -> None:
    run = queries.lock_run(lease.run_id)
    if run and run.attempt_id == lease.id:
        end_run(run, Status.FAILED, reason, by_its_worker=True, **details)
