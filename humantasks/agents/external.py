"""Proposals from agents that run outside Bide. `redemption` covers what follows the approval.

Each proposal has a small run of its own. Its redemption is that run's one effect, claimed by the agent in
place of a worker, so a missing report goes to review as any unknown outcome does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django.utils.crypto import salted_hmac

from humantasks.agents.approval_tasks import TOOL_APPROVAL
from humantasks.agents.calls import await_approval
from humantasks.agents.conf import AgentSettings
from humantasks.agents.models import Proposal
from humantasks.agents.plans import RISKS, Plan, secret_keys
from humantasks.agents.proposals import ProposalContext, open_round, propose, stored_terms
from humantasks.agents.status import Standing, proposal_status
from humantasks.agents.tools import TOOLS, Terms, ToolRefused
from recovery.auth.access import Caller
from recovery.base.transactions import lock_name, transition
from recovery.errors import Conflict, Forbidden, Invalid, StepFailed, TimedOut
from recovery.ids import new_id
from recovery.models import Call, Run
from recovery.runs.extension import (
    EXTERNAL_EFFECT,
    CallPosition,
    Cause,
    FlowPass,
    GatedEffect,
    Link,
    Reader,
    Record,
    WaitKind,
    flow,
    start_run,
    wait_for,
)
from recovery.values import JSON, canonical, checked_text, digest, shown


def _unredeemed(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    of_run = {wait.run_id: wait.id for wait in waits}
    for proposal in Proposal.objects.filter(run__in=of_run, replaced_by=None):
        sentence = f"The call is approved, but {proposal.source} has not come back to make it."
        way_out = f"Have the agent POST /api/v1/proposals/{proposal.id}/redeem, or cancel the run."
        yield Cause(
            "not_redeemed", sentence, way_out, Link("The proposal", proposal), of_run[proposal.run_id]
        )


REDEMPTION = WaitKind("redemption", causes=_unredeemed)
_ROUNDS = "approval"
NO_ARGUMENTS = "null"


def redeem_by(approval: Record | Call, effect: Record | Call | None) -> datetime:
    """When an approval expires unredeemed. It restarts if a reviewer finds that no call was made."""
    times = [one.settled_at for one in (approval, effect) if one and one.settled_at]
    return max(times) + AgentSettings.get().redeem_within


@flow(name="bide.proposal")
def follow(request: str) -> str:
    """A proposal's run. It only waits; API requests make each transition. `request` detects key reuse."""
    current = FlowPass("A proposal")
    effect = GatedEffect(EXTERNAL_EFFECT, lambda *_: NO_ARGUMENTS, TOOL_APPROVAL, lambda count: _ROUNDS)
    rounds = effect.waits
    if not rounds and Call.objects.filter(run_id=current.lease.run_id).exists():
        current.reload()  # a first activation assumes an empty history
    if not rounds:
        raise Invalid("flow", "it has no proposal to follow: use POST /api/v1/proposals")
    try:
        if not effect.wait_until_due():
            effect.result(JSON)
            return Standing.SUCCEEDED
        await_approval(effect)
        wait_for(
            REDEMPTION,
            f"redemption {len(rounds)}.{effect.record.attempts + 1}",
            None,
            summary="its agent to redeem the approval",
            due_at=lambda: redeem_by(rounds[-1], effect.record),
            # A redemption since this pass began cannot have ended a wait that did not exist.
            opened=lambda lease, wait: current.reload_if_woken(),
        )
    except ToolRefused as refusal:
        return refusal.outcome
    except StepFailed:
        return Standing.FAILED
    except TimedOut:
        return Standing.EXPIRED
    current.reload()


follow.internal = True


def _with_declared_minimums(plan: Plan, terms: Terms) -> tuple[Plan, Terms]:
    """Apply a marked tool's risk, secrets and approvers, so that an agent cannot understate them."""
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


def lock_scope(scope: str) -> None:
    """Serialise a session's calls. They are in different runs, and its call cap must count them all."""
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
    """Return the proposal and whether it is new. The proposer can never approve it, with any API key."""
    owner = f"{caller.workspace} {caller.user.pk}"
    run_key = (
        None if key is None else "bide:proposal:" + digest(f"{owner} {checked_text(key, 'idempotency_key')}")
    )
    asked = canonical([plan, terms, session, replaces], "proposal")
    requests = [
        {"request": salted_hmac("bide.proposal", asked, secret, algorithm="sha256").hexdigest()}
        for secret in secret_keys()
    ]
    before = require_proposer(caller, caller.find(Proposal.objects.all(), replaces)) if replaces else None
    named = None if session is None else digest(f"{owner} {checked_text(session, 'session')}")
    scope = named or (before.scope if before else str(new_id()))
    for name in sorted({scope, before.scope if before else scope}):  # two sessions may replace one proposal
        lock_scope(name)

    run = start_run(follow, requests[0], workspace=caller.workspace, key=run_key, started_by=caller.user.pk)
    if not run.created:
        if shown(Run.objects.get(id=run.id).input) not in requests:
            raise Conflict("This idempotency key was already used for another proposal.")
        return Proposal.objects.filter(run_id=run.id).earliest("id"), False
    if before and (hasattr(before, "replaced_by") or proposal_status(before) not in _MAY_BE_REPLACED):
        raise Conflict("Only a proposal that was refused or has ended can be replaced, and only once.")
    plan, terms = _with_declared_minimums(plan, terms)
    stored = stored_terms(terms, [caller.user.pk])
    origin = ProposalContext(run.id, caller.workspace, f"user:{caller.name}", scope, "", stored)
    proposal = propose(origin, plan, before)
    open_round(proposal, CallPosition.first(_ROUNDS, NO_ARGUMENTS))
    return proposal, True


_MAY_BE_REPLACED = {Standing.REJECTED, Standing.DENIED, Standing.EXPIRED, Standing.CANCELLED, Standing.FAILED}


def require_proposer(caller: Caller, proposal: Proposal) -> Proposal:
    if not proposal.outside:
        raise Forbidden("A flow proposed this call, and only that flow can make it.")
    if proposal.run.started_by_id != caller.user.pk:
        raise Forbidden("This proposal is another user's.")
    return proposal
