"""An outside agent takes its approval exactly once, makes the call, and reports how that ended."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.utils import timezone

from humantasks.agents.approval_tasks import check_hash
from humantasks.agents.conf import AgentSettings
from humantasks.agents.external import NO_ARGUMENTS, REDEMPTION, lock_scope, redeem_by, require_proposer
from humantasks.agents.final_check import final_check
from humantasks.agents.models import Execution, Proposal
from humantasks.agents.proposals import ProposalContext
from humantasks.agents.status import Standing, last_round, proposal_status
from recovery.auth.access import Caller
from recovery.base.durations import Duration, parse_duration
from recovery.base.transactions import transition
from recovery.errors import BideError, Conflict, Gone, NotApplied
from recovery.ids import new_id
from recovery.models import Call, CallState
from recovery.runs.extension import (
    EXTERNAL_EFFECT,
    AttemptResult,
    CallPosition,
    claim_external_effect,
    lock_run,
    resolve_wait,
    settle_external_effect,
    wake_run,
)
from recovery.values import JSON, checked_text


class Redeemed(Conflict):
    code = "already_redeemed"


@dataclass(frozen=True)
class Grant:
    """The call to make, once. Its arguments are whole, since a reviewer may have edited them."""

    id: UUID
    tool: str
    target: str
    arguments: dict[str, Any]
    plan_hash: str
    attempt: int
    report_by: datetime | None


def redeem(
    caller: Caller, proposal: Proposal, plan_hash: str, report_within: Duration | None = None
) -> Grant:
    check_hash(plan_hash, require_proposer(caller, proposal).plan_hash)
    granted = _redeem(proposal.id, proposal.scope, proposal.run_id, report_within)
    if isinstance(granted, BideError):  # raised out here, since the round that follows must commit
        raise granted
    return granted


@transition
def _redeem(id: UUID, scope: str, run_id: UUID, report_within: Duration | None) -> Grant | BideError:
    lasts = parse_duration(report_within or AgentSettings.get().report_within, "report_within")
    lock_scope(scope)
    lock_run(run_id)
    proposal = Proposal.objects.get(id=id)
    round, calls = last_round(proposal), Call.objects.filter(run_id=run_id)
    effect = calls.filter(name=EXTERNAL_EFFECT).first()
    if (status := proposal_status(proposal)) != Standing.APPROVED:
        return _refusal(proposal, status)
    if redeem_by(round.wait, effect) <= timezone.now():
        return _refusal(proposal, Standing.EXPIRED)

    for wait_id in calls.filter(kind=REDEMPTION.name, state=CallState.WAITING).values_list("id", flat=True):
        resolve_wait(wait_id, "null")
    wake_run(run_id)
    plan, effect_id = proposal.plan, effect.id if effect else new_id()
    if wait := final_check(round, ProposalContext.of(proposal), plan, effect_id):
        return Conflict(wait.round.why, proposal_id=wait.round.proposal_id)
    position = CallPosition.first(EXTERNAL_EFFECT, NO_ARGUMENTS)
    summary = f"{plan.tool} {plan.arguments.masked_text}"
    effect = claim_external_effect(effect_id, run_id, proposal.workspace_id, position, summary, lasts)
    values = plan.arguments.values
    return Grant(
        id, plan.tool, plan.target, values, proposal.plan_hash, effect.attempts, effect.claim_expires_at
    )


def _refusal(proposal: Proposal, status: Standing) -> BideError:
    if status in (Standing.RUNNING, Standing.SUCCEEDED, Standing.FAILED, Standing.UNKNOWN):
        return Redeemed("This approval has already been redeemed. Do not make the call again.")
    if status == Standing.REPLACED:
        return Conflict("Another proposal has replaced this one.", proposal_id=proposal.replaced_by.id)
    kind = Gone if status in (Standing.EXPIRED, Standing.CANCELLED) else Conflict
    return kind(f"This proposal is {status}, so the call must not be made.")


def report(
    caller: Caller,
    proposal: Proposal,
    how: Literal["succeeded", "failed", "unknown"],
    result: Any = None,
    error: str = "",
    attempt: int | None = None,
) -> None:
    """Record how a redeemed call ended. `failed` means that nothing happened. A repeat is harmless."""
    checked_text(error, "error", 10_000, blank=True)
    errors = {"succeeded": None, "failed": NotApplied(error), "unknown": UnknownOutcome(error)}
    if refusal := _report(
        require_proposer(caller, proposal), AttemptResult(JSON.encode(result, "result"), errors[how]), attempt
    ):
        raise refusal  # out here, since the evidence must commit


class UnknownOutcome(Exception):
    """The agent cannot tell whether its call happened."""


@transition
def _report(proposal: Proposal, ended: AttemptResult, attempt: int | None) -> BideError | None:
    lock_run(proposal.run_id)
    spent = Execution.objects.filter(call__run_id=proposal.run_id).select_related("call").first()
    if spent is None:
        return Conflict("This approval has not been redeemed, so there is nothing to report.")
    call = spent.call
    current = spent.proposal_id == proposal.id and attempt in (None, call.attempts)
    states = {type(None): CallState.SUCCEEDED, NotApplied: CallState.FAILED}
    expected = states.get(type(ended.error), CallState.UNKNOWN)
    if current and call.state == expected and (ended.error or call.result == ended.result):
        return None
    if settle_external_effect(call, attempt or call.attempts, ended, current=current):
        return None
    return Conflict("This call's outcome was no longer yours to report. The report is kept for the reviewer.")
