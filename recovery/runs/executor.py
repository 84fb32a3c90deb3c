"""One activation of a run: replay its flow under its lease, and park or finish it."""

import random
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import structlog
from django.utils import timezone

from recovery.base.shutdown import is_interrupt
from recovery.base.transactions import persistently, transition
from recovery.deadlines import pubsub
from recovery.deadlines.arm import NewDeadline
from recovery.encryption import WrongKey
from recovery.errors import Invalid, Misuse, StepFailed, describe, frames
from recovery.models import Call, CallState, Closure, Status
from recovery.runs import halts, queries, spans, stragglers
from recovery.runs.blocks import announce_block, block_diverged
from recovery.runs.connections import LentConnections
from recovery.runs.context import isolated_context
from recovery.runs.continuations import continue_as_new
from recovery.runs.definitions import FLOWS
from recovery.runs.failures import Failure, was_refused
from recovery.runs.history import Lease, Record, position
from recovery.runs.leases import LEASES, hand_back_mismatch
from recovery.runs.lifecycle import REPORT, end_run
from recovery.runs.monitor import monitored
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replay import Branch, Replay
from recovery.runs.unknown_effects import UNKNOWN_EFFECT
from recovery.runs.waits import WAIT_KINDS, withdraw_waits
from recovery.runs.warning_store import save_warnings

log = structlog.get_logger(__name__)


def activate(lease: Lease) -> None:
    # If the run is cancelled meanwhile, a straggler's claim replaces its lease and is renewed instead.
    with LEASES.renewed(lease.claim, stragglers.STRAGGLERS), spans.activation(lease):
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
            _fail(lease, str(halt), retryable=isinstance(halt, halts.StrictViolation))
        case halts.StartOver():
            continue_as_new(lease, str(halt))


def _replay_until_saved(lease: Lease) -> None:
    replay = Replay(lease, lease.revision, []) if lease.first else Replay.load(lease)
    while True:
        try:
            if _run_and_save_pass(replay):
                return
        except halts.HistoryChanged:
            replay = Replay.load(lease)


def run_pass(replay: Replay) -> tuple[Branch, Any, BaseException | None]:
    """Run the flow once from the top. Returns its body's branch, and its result or its error."""
    while True:
        replay.begin_pass()
        with suppress(halts.LateClass):
            return _try_pass(replay)


def _try_pass(replay: Replay) -> tuple[Branch, Any, BaseException | None]:
    lease = replay.lease
    flow = FLOWS.get(lease.flow)
    if flow is None:
        raise halts.CodeMismatch(f"No flow is named {lease.flow}. Is its module listed in BIDE_FLOWS?")
    context = isolated_context()
    try:
        arguments, codec = context.run(flow.input.decode, lease.input, "input"), flow.result
    except WrongKey as missing:
        raise halts.WorkerError(str(missing)) from None
    except (Invalid, Misuse) as refusal:
        raise halts.CodeMismatch(f"Its saved input no longer fits {lease.flow} ({refusal}).") from None

    def run_body() -> str:
        with monitored():
            value = flow(**arguments)
        text, changes = codec.encode_result(value)
        for change in changes:
            replay.warnings.add(RunWarning("converted", f"The flow {flow.name}: {change}"))
        return text

    body, lent = Branch(replay), LentConnections()
    try:
        result, error = replay.swallowed.run(context, lambda: body.run(run_body))
    finally:
        left_open = lent.take_back("The flow's body")
    error = left_open if error is None else error
    if error is not None and is_interrupt(error) and not isinstance(error, StepFailed):
        raise error
    if not body.parked:
        replay.before_ending("finished" if error is None else f"raised {type(error).__name__}")
    if replay.deferred_effect and replay.must_match:
        missed = min(replay.must_match, key=position)
        raise halts.CodeMismatch(
            f"The code reached {replay.deferred_effect} without revisiting the recorded "
            f"{missed.kind} {missed}. If that was renamed, pin its old name with name=."
        )
    return body, result, error


def _run_and_save_pass(replay: Replay) -> bool:
    """Run a pass, then park or finish the run. False if an effect was deferred, and needs another pass."""
    try:
        body, result, error = run_pass(replay)
    finally:
        if warnings := replay.warnings.all():
            replay.write(lambda: save_warnings(replay.lease, warnings))
    if replay.deferred_effect:
        return False
    if body.parked:
        replay.write(lambda: _park(replay))
    elif error is None:
        replay.write(lambda: _succeed(replay, result))
    else:
        _fail_on(replay, error)
    return True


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


def _closure_for(waits: list[Record]) -> Closure:
    closures = {
        WAIT_KINDS[wait.kind].parks_as if wait.state == CallState.WAITING else Closure.WAITING_EVENT
        for wait in waits
    }
    ranked = (Closure.WAITING_APPROVAL, Closure.WAITING_EVENT, Closure.WAITING_TIMER)
    return next((closure for closure in ranked if closure in closures), Closure.WAITING_EVENT)


def _park(replay: Replay) -> None:
    unknown = next((record for record in replay.parked_on if record.state == CallState.UNKNOWN), None)
    if unknown:
        _block(replay, unknown)
    else:
        _release(replay.lease, Status.WAITING, _closure_for(replay.parked_on), revision=replay.revision)
        if replay.raced:
            pubsub.publish(replay.lease.run_id)


@transition
def _block(replay: Replay, unknown: Record) -> None:
    if _release(replay.lease, Status.BLOCKED, Closure.BLOCKED, revision=replay.revision):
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

    @transition
    def finish_and_withdraw() -> None:
        if finish():
            withdraw_waits(Call.objects.filter(run_id=lease.run_id))

    # A wait is still open here only if a deploy took it out of the code.
    pending = (CallState.WAITING, CallState.READY, CallState.UNKNOWN)
    if any(record.state in pending for record in replay.records.values()):
        finish_and_withdraw()
    else:
        finish()
    pubsub.publish(lease.run_id)


def _call_of(error: BaseException | None) -> Any:
    """The id of the call that raised this error, if any. Another error's `__getattr__` may do anything."""
    return getattr(error, "bide_call_id", None) if isinstance(error, StepFailed) else None


def _fail_on(replay: Replay, error: BaseException) -> None:
    call_id = _call_of(error) or _call_of(error.__cause__)
    call = next((record for record in replay.records.values() if record.id == call_id), None)
    reason, traceback = describe(error), frames(error)
    if call and _call_of(error) and not was_refused(call):
        failure = Failure.read(call.error)
        reason = f"The {call.kind} {call} failed. {call.stop_reason or failure}"
        traceback = failure.traceback or traceback
    replay.write(
        lambda: _fail(replay.lease, reason, traceback=traceback, failed_call_id=call_id, retryable=True)
    )


@transition
def _fail(lease: Lease, reason: str, **details: object) -> None:
    run = queries.lock_run(lease.run_id)
    if run and run.attempt_id == lease.id:
        end_run(run, Status.FAILED, reason, by_its_worker=True, **details)
