"""Agents that run elsewhere: propose, wait, redeem the approval once, and report.

Each proposal has a small run of its own. Its redemption is that run's one effect, claimed by the agent in
place of a worker, so a missing report goes to review as any unknown outcome does.
"""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.utils import timezone
from django.utils.crypto import salted_hmac

from humantasks.agents.asking import check_hash
from humantasks.agents.calls import await_approval, visit_rounds
from humantasks.agents.clearing import clear
from humantasks.agents.conf import AgentSettings
from humantasks.agents.models import Execution, Proposal
from humantasks.agents.plans import RISKS, Plan
from humantasks.agents.proposing import Origin, Place, open_round, propose, stored_terms
from humantasks.agents.showing import Standing, last_round, standing
from humantasks.agents.tools import TOOLS, Terms, ToolRefused
from recovery.access import Caller
from recovery.claims import Claim
from recovery.durations import Duration, parse_duration
from recovery.errors import (
    BideError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    NotApplied,
    StepFailed,
    TimedOut,
    storable,
)
from recovery.ids import new_id
from recovery.models import Call, Run
from recovery.models.runs import CallState
from recovery.retry import Retry
from recovery.runs import effects, hot
from recovery.runs.context import current_branch
from recovery.runs.definitions import flow
from recovery.runs.hot import Lease, Record
from recovery.runs.invoking import Outcome
from recovery.runs.recording import outcome, wait_for
from recovery.runs.replay import Changed
from recovery.runs.starting import start_run
from recovery.runs.unknowns import EFFECTS, REDEEMED
from recovery.runs.waits import WaitKind, resolve_wait
from recovery.transactions import lock_name, transition
from recovery.values import JSON, canonical, checked_text, digest

REDEMPTION = WaitKind("redemption")
_ROUNDS = "approval"
_NO_ARGUMENTS = "null"


class Redeemed(Conflict):
    code = "already_redeemed"


def _redeem_by(approval: Record | Call, effect: Record | Call | None) -> datetime:
    """The time starts again if a reviewer finds that the call did not happen."""
    times = [one.settled_at for one in (approval, effect) if one and one.settled_at]
    return max(times) + AgentSettings.get().redeem_within


@flow(name="bide.proposal")
def follow(request: str) -> str:
    """Only waits: requests make every transition. `request` tells a repeat from another use of its key."""
    branch = current_branch("A proposal")
    replay = branch.replay
    effect, rounds = effects.visit_effect(branch, REDEEMED, _NO_ARGUMENTS), visit_rounds(branch, _ROUNDS)
    if not rounds and Call.objects.filter(run_id=replay.lease.run_id).exists():
        replay.abort(Changed())  # a first activation assumes an empty history
    if not rounds:
        raise Invalid("flow", "it has no proposal to follow: use POST /api/v1/proposals")
    try:
        if not effects.is_due(effect):
            outcome(branch, effect, JSON)
            return Standing.SUCCEEDED
        await_approval(branch, rounds[-1])

        def overtaken(lease: Lease, wait: Record) -> None:
            """A redemption since this pass began cannot have ended a wait that did not exist."""
            if not Run.objects.filter(id=lease.run_id, revision=replay.revision).exists():
                raise Changed

        wait_for(
            REDEMPTION,
            f"redemption {len(rounds)}.{effect.attempts + 1}",
            None,
            summary="its agent to redeem the approval",
            due_at=lambda: _redeem_by(rounds[-1], effect),
            opened=overtaken,
        )
    except ToolRefused as refusal:
        return refusal.outcome
    except StepFailed:
        return Standing.FAILED
    except TimedOut:
        return Standing.EXPIRED
    replay.abort(Changed())


follow.internal = True


def _at_least_as_marked(plan: Plan, terms: Terms) -> tuple[Plan, Terms]:
    """An agent cannot understate a tool that is marked here, or choose its own approvers for it."""
    tools = [tool for _, tool in sorted(TOOLS.get(plan.tool, {}).items())]  # modules may share a name
    if not tools:
        return plan, terms
    tool = max(tools, key=lambda one: (RISKS.index(one.risk), one.terms.quorum))
    marked = {name for one in tools for name in one.secret}
    secret = plan.arguments.secret | (marked & set(plan.arguments.values))
    risk = max(plan.risk, tool.risk, key=RISKS.index)
    return (
        replace(plan, risk=risk, arguments=replace(plan.arguments, secret=secret)),
        replace(terms, approvers=tool.terms.approvers, quorum=max(terms.quorum, tool.terms.quorum)),
    )


def _lock_scope(scope: str) -> None:
    """A session's calls are in different runs, and its cap must see them one at a time."""
    lock_name(f"bide:scope {scope}")


@transition
def propose_call(
    caller: Caller,
    plan: Plan,
    terms: Terms,
    *,
    key: str | None = None,
    session: str | None = None,
    replaces: UUID | None = None,
) -> tuple[Proposal, bool]:
    """Also says whether it is new. Whoever proposes can never approve, with this key or any other."""
    owner = f"{caller.workspace} {caller.user.pk}"
    run_key = (
        None if key is None else "bide:proposal:" + digest(f"{owner} {checked_text(key, 'idempotency_key')}")
    )
    asked = canonical([plan, terms, session, replaces], "proposal")
    request = {"request": salted_hmac("bide.proposal", asked, algorithm="sha256").hexdigest()}
    before = _own(caller, caller.find(Proposal.objects.all(), replaces)) if replaces else None
    named = None if session is None else digest(f"{owner} {checked_text(session, 'session')}")
    scope = named or (before.scope if before else str(new_id()))
    for name in sorted({scope, before.scope if before else scope}):  # two sessions may replace one proposal
        _lock_scope(name)

    run = start_run(follow, request, workspace=caller.workspace, key=run_key, started_by=caller.user.pk)
    if not run.created:
        if json.loads(Run.objects.get(id=run.id).input) != request:
            raise Conflict("This idempotency key was already used for another proposal.")
        return Proposal.objects.filter(run_id=run.id).earliest("id"), False
    if before and (hasattr(before, "replaced_by") or standing(before) not in _MAY_BE_REPLACED):
        raise Conflict("Only a proposal that was refused or has ended can be replaced, and only once.")
    plan, terms = _at_least_as_marked(plan, terms)
    stored = stored_terms(terms, [caller.user.pk])
    origin = Origin(run.id, caller.workspace, f"user:{caller.name}", scope, "", stored)
    proposal = propose(origin, plan, before)
    open_round(proposal, Place("", _ROUNDS, 1, digest(_NO_ARGUMENTS)))
    return proposal, True


_MAY_BE_REPLACED = {Standing.REJECTED, Standing.DENIED, Standing.EXPIRED, Standing.CANCELLED, Standing.FAILED}


def _own(caller: Caller, proposal: Proposal) -> Proposal:
    if not proposal.outside:
        raise Forbidden("A flow proposed this call, and only that flow can make it.")
    if proposal.run.started_by_id != caller.user.pk:
        raise Forbidden("This proposal is another user's.")
    return proposal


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
    check_hash(plan_hash, _own(caller, proposal).plan_hash)
    granted = _redeem(proposal.id, proposal.scope, proposal.run_id, report_within)
    if isinstance(granted, BideError):  # raised out here, since the round that follows must commit
        raise granted
    return granted


@transition
def _redeem(id: UUID, scope: str, run_id: UUID, report_within: Duration | None) -> Grant | BideError:
    lasts = parse_duration(report_within or AgentSettings.get().report_within, "report_within")
    _lock_scope(scope)
    hot.lock_run(run_id)
    proposal = Proposal.objects.get(id=id)
    round, calls = last_round(proposal), Call.objects.filter(run_id=run_id)
    effect = calls.filter(name=REDEEMED).first()
    if (status := standing(proposal)) != Standing.APPROVED:
        return _refusal(proposal, status)
    if _redeem_by(round.wait, effect) <= timezone.now():
        return _refusal(proposal, Standing.EXPIRED)

    for wait_id in calls.filter(kind=REDEMPTION.name, state=CallState.WAITING).values_list("id", flat=True):
        resolve_wait(wait_id, "null")
    hot.wake_run(run_id)
    effect = effect or Call(
        run_id=run_id,
        workspace_id=proposal.workspace_id,
        name=REDEEMED,
        count=1,
        kind="effect",
        digest=digest(_NO_ARGUMENTS),
    )
    plan = proposal.plan
    if wait := clear(round, Origin.of(proposal), plan, effect.id):
        return Conflict(wait.round.why, proposal_id=wait.round.proposal_id)
    effect.state = CallState.RUNNING
    effect.summary = storable(f"{plan.tool} {json.dumps(plan.arguments.masked, ensure_ascii=False)}")
    EFFECTS.take(effect, lasts)
    effect.save()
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
    """`failed` says that nothing happened. Saying the same thing twice is harmless."""
    checked_text(error, "error", 10_000, blank=True)
    errors = {"succeeded": None, "failed": NotApplied(error), "unknown": UnknownOutcome(error)}
    if refusal := _report(
        _own(caller, proposal), Outcome(JSON.encode(result, "result"), errors[how]), attempt
    ):
        raise refusal  # out here, since the evidence must commit


class UnknownOutcome(Exception):
    """The agent cannot tell whether its call happened."""


@transition
def _report(proposal: Proposal, ended: Outcome, attempt: int | None) -> BideError | None:
    hot.lock_run(proposal.run_id)
    spent = Execution.objects.filter(call__run_id=proposal.run_id).select_related("call").first()
    if spent is None:
        return Conflict("This approval has not been redeemed, so there is nothing to report.")
    call = spent.call
    current = spent.proposal_id == proposal.id and attempt in (None, call.attempts)
    expected = {type(None): CallState.SUCCEEDED, NotApplied: CallState.FAILED}.get(
        type(ended.error), "unknown"
    )
    if current and call.state == expected and (ended.error or call.result == ended.result):
        return None
    held = call.attempt_id if current else None
    claim = Claim(call.id, held or new_id(), call.workspace_id, AgentSettings.get().report_within)
    effects.settle_effect(None, claim, attempt or call.attempts, Retry(attempts=1), ended)
    if held:
        return None
    return Conflict("This call's outcome was no longer yours to report. The report is kept for the reviewer.")
