"""What a worker of a named queue does with a job: claim it, make the attempt, and wake the run."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any
from uuid import UUID

from recovery.base.conf import conf
from recovery.base.transactions import persistently, transition
from recovery.claims.claim import Claim
from recovery.deadlines.registry import FollowUp
from recovery.encryption import decrypt
from recovery.models import Call, CallState, Job
from recovery.runs import queries, spans, stragglers
from recovery.runs.attempts import AttemptResult, conversion_warnings, invoke_apart
from recovery.runs.context import CURRENT_RUN, isolated_context
from recovery.runs.definitions import STEPS, Effect, Policy, Step
from recovery.runs.effects import save_outcome, settle_effect
from recovery.runs.history import Lease, Record
from recovery.runs.jobs import JOBS
from recovery.runs.unknown_effects import EFFECTS
from recovery.runs.warning_store import save_warnings


class StepNotLoaded(Exception):
    """This worker's code has no such step or effect. Nothing is claimed, and the deadline is retried."""


def claim_job(key: str) -> FollowUp | None:
    seen = Job.objects.filter(pk=UUID(key), attempt_id=None).select_related("call").first()
    if seen is None:
        return None
    step = STEPS[seen.step][0] if seen.step in STEPS else None
    if step is None or isinstance(step, Effect) != (seen.call.kind == "effect"):
        raise StepNotLoaded
    # Before the run is locked, since a validator is users' code.
    arguments = isolated_context().run(step.input.decode, decrypt(seen.input), "input")
    job = JOBS.lock(key)
    if job is None or job.attempt_id or job.input != seen.input:
        return None
    call = job.call
    if call.state != CallState.WAITING:  # release 0.1 has withdrawn it
        job.delete()
        return None
    if isinstance(step, Effect):
        call.state, call.has_check = CallState.RUNNING, step.check is not None
        claim = EFFECTS.take(call, conf().lease)
        call.save()
        job.delete()
    else:
        claim = JOBS.take(job, conf().lease)
        job.save()
        call.attempts += 1  # saved with the outcome, as a lost worker costs a step no attempt
    work = partial(step.function, **arguments)
    return partial(isolated_context().run, _attempt, _lease_for(call, claim), claim, call, step, work)


def _lease_for(call: Call, claim: Claim) -> Lease:
    """The run as the step sees it. Its id is that of the job's claim, since the run itself is not leased."""
    run = call.run
    held = Claim(run.id, claim.attempt_id, claim.workspace, claim.lasts)
    return Lease(held, run.flow, "", run.parent_call_id, run.revision, None, run.trace, run.key_seed)


def _attempt(lease: Lease, claim: Claim, call: Call, step: Step, work: Callable[[], Any]) -> None:
    record = Record(**{one.name: vars(call)[one.name] for one in fields(Record) if one.name in vars(call)})
    if isinstance(step, Effect):
        save: Callable[..., object] = partial(settle_effect, None, claim, call.attempts, step.policy)
        renewed = EFFECTS.renewed(claim)
    else:
        save = partial(_settle_step, claim, step.policy)
        renewed = JOBS.renewed(claim, stragglers.STRAGGLERS)

    def settle(ended: AttemptResult) -> None:
        persistently(partial(save, ended))

    CURRENT_RUN.set(lease)
    with renewed, spans.activation(lease):
        ended = invoke_apart(lease, record, work, step.result, step.policy.timeout, late=settle)
        settle(ended)
    if warnings := conversion_warnings(record, ended):
        persistently(partial(save_warnings, lease, warnings))


@transition
def _settle_step(claim: Claim, policy: Policy, ended: AttemptResult) -> None:
    job = JOBS.settle(claim)
    if job is None:
        return stragglers.remove(claim.attempt_id)
    call = job.call
    job.delete()
    if call.state == CallState.WAITING:
        call.attempts += 1
        save_outcome(call, ended, policy, inline=False)
        queries.wake_run(call.run_id)
