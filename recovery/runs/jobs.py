"""Jobs: sending a call with `queue=` to that queue's workers, withdrawing it, and losing its worker.

The call is a wait until a worker settles it or, if it is an effect, claims it. The run's lock guards its job.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import OperationalError

from recovery.base.retry import Retry
from recovery.base.transactions import impatiently, transition
from recovery.claims.claim import Claims
from recovery.claims.recovery_actions import ActionKind
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import DeadlineKind
from recovery.encryption import encrypt
from recovery.errors import Invalid, Misuse
from recovery.models import JOB_KIND, Call, CallState, Closure, Job, RecoveryAction
from recovery.runs import queries, stragglers
from recovery.runs.attempt_causes import attempt_causes
from recovery.runs.blocks import FAIL, retry_or_fail
from recovery.runs.branch import Branch
from recovery.runs.calls import refuse
from recovery.runs.definitions import STEPS, Step
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Record
from recovery.runs.waits import WaitKind, block_wait, lock_wait

RUN_JOB = DeadlineKind(JOB_KIND)  # each is armed on its call's queue. `job_attempts` handles them.
_AFTER_A_LOST_WORKER = Retry(attempts=5)


def send_to_queue(branch: Branch, record: Record, step: Step, encode: Callable[[], str]) -> None:
    """Save a call that is due an attempt as waiting, with its job. `encode` gives its arguments."""
    replay, is_new = branch.replay, record.state is None
    try:
        if STEPS[step.full_name][0] is not step:
            raise Misuse(f"Two functions are named {step.full_name}, so a worker cannot tell. Pass name=.")
        input = encrypt(encode())
    except (Invalid, Misuse) as refusal:
        if is_new:
            return refuse(replay, record, refusal)
        replay.mismatch(f"{record} cannot be sent to the queue {step.queue} ({refusal}).")
    record.state, record.due_at, record.inline = CallState.WAITING, None, False

    def save() -> None:
        if is_new:
            replay.save(record)
        else:
            replay.fence()
        due = Call.objects.filter(id=record.id, state=CallState.WAITING if is_new else CallState.READY)
        if not due.update(state=CallState.WAITING, due_at=None, inline=False, queue=step.queue):
            raise HistoryChanged
        workspace = replay.lease.workspace
        Job.objects.filter(pk=record.id).delete()  # release 0.1 withdraws a call without its job
        Job.objects.create(call_id=record.id, workspace_id=workspace, step=step.full_name, input=input)
        _arm(record.id, step.queue, workspace)

    replay.checkpoint(save)
    replay.calls.changed_here(record)


def _arm(call_id: UUID, queue: str, workspace: str, at: datetime | None = None) -> None:
    arm(DeadlineKind(JOB_KIND, queue), call_id, at, workspace=workspace)


def _lock(call_id: UUID | str) -> Job | None:
    call = lock_wait(call_id)
    job = Job.objects.filter(call=call).first()
    if call and job:
        job.call = call
    return job


def follow_changed_queues() -> None:
    """As a worker starts: give back to its run each waiting call whose function now names another queue."""
    waiting = Job.objects.filter(attempt_id=None)
    for name, queue in waiting.values_list("step", "call__queue").distinct():
        if name in STEPS and STEPS[name][0].queue != queue:
            for call_id in waiting.filter(step=name, call__queue=queue).values_list("pk", flat=True):
                with suppress(OperationalError), impatiently():  # a locked run must not stop a worker
                    _give_back(call_id)


@transition
def _give_back(call_id: UUID) -> None:
    job = _lock(call_id)
    if job and not job.attempt_id and job.call.state == CallState.WAITING:
        Call.objects.filter(id=call_id).update(state=CallState.READY, queue="")
        queries.wake_run(job.call.run_id)
        job.delete()
        disarm(RUN_JOB, call_id)


def _lapsed(job: Job, attempt_id: UUID) -> None:
    call = job.call
    if call.state != CallState.WAITING:
        job.delete()
    elif again := _AFTER_A_LOST_WORKER.after_failure(job, ""):
        _arm(call.id, call.queue, call.workspace_id, again)
    else:
        reason = f"A worker of the queue {call.queue} died {job.attempts} times in a row in the step {call}."
        job.delete()
        block_wait(call.id, reason)
        CRASHED_STEP.open(call.id, reason, workspace=call.workspace_id, run_id=call.run_id)
        queries.wake_run(call.run_id)


JOBS = Claims(Job, "job.claim", _lapsed, lock=_lock)


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    if resolution == "retry":
        Call.objects.filter(id=action.subject).update(state=CallState.READY, stop_reason="")
    retry_or_fail(action, resolution, result)


CRASHED_STEP = ActionKind(
    "crashed_step", {"retry": "The cause is fixed. Run the step again.", **FAIL}, _apply_resolution
)


def _withdraw(call_id: UUID, state: CallState) -> None:
    """Delete a withdrawn call's job. A step under way becomes a straggler, for a compensation to await."""
    if state != CallState.WITHDRAWN:
        return
    job = Job.objects.filter(pk=call_id).select_related("call").first()
    if job is None:
        return CRASHED_STEP.close(call_id, state)
    if job.attempt_id:
        about = f"the step {job.call}, which is still running on the queue {job.call.queue}"
        stragglers.add(job.attempt_id, job.call.run_id, job.workspace_id, about)
        JOBS.clear(job)
    job.delete()
    disarm(RUN_JOB, call_id)


for _kind in ("step", "effect"):  # each waits for its queue, or waits out its backoff
    WaitKind(_kind, Closure.WAITING_TIMER, abandoned=_withdraw, causes=attempt_causes)
