"""The last check before a call runs. It is made in the transaction that claims the call."""

from uuid import UUID

from humantasks.agents import approval_tasks
from humantasks.agents.models import Execution, Round
from humantasks.agents.plans import Plan, secret_keys
from humantasks.agents.profiles import DECISIONS
from humantasks.agents.proposals import ProposalContext, open_round, propose
from humantasks.agents.rules import Decision
from recovery.models import Call
from recovery.runs.extension import CallPosition


def final_check(round: Round, origin: ProposalContext, plan: Plan, effect_id: UUID) -> Call | None:
    """Spend the round's approval on this effect, or else return the wait of the round that follows.

    `plan` is what would run. Nothing is taken on trust from the flow, or from an earlier check.
    """
    proposal, ruling = round.proposal, origin.evaluate_policy(plan, effect_id)
    verdict = ruling.verdict
    terms = (proposal.policy_id, proposal.policy_version, proposal.replaces_hash or None, proposal.scope)
    as_approved = any(
        round.plan_hash == proposal.plan_hash == plan.hash(*terms, key) for key in secret_keys()
    )
    same_policy = (ruling.policy_id, ruling.policy_version) == (proposal.policy_id, proposal.policy_version)
    if same_policy and verdict.decision == Decision.REQUIRE_APPROVAL:
        same_policy = origin.approvers_and_quorum(verdict) == (proposal.approvers, proposal.quorum)

    if verdict.decision == Decision.DENY:
        rule, why = verdict.rule, f"The guardrails denied it just before it ran. {verdict.reason}"
    elif not as_approved:
        rule, why = "hash_mismatch", "The call changed after it was approved, so it did not run."
    elif not same_policy:
        rule, why = "policy_changed", "The policy changed after this was proposed, so the call did not run."
    elif proposal.decision != Decision.ALLOW and not approval_tasks.approval_is_valid(round):
        DECISIONS.add("execute.approver_revoked")
        why = "It was approved by somebody who no longer may, so the call did not run."
        return open_round(proposal, CallPosition.after(round.wait), why)
    else:
        DECISIONS.add("execute.passed")
        Execution.objects.update_or_create(call_id=effect_id, defaults={"proposal": proposal})
        return None
    DECISIONS.add(f"execute.{rule}")
    fresh = propose(origin, plan, proposal, editor=(proposal.edited_by, proposal.edited_key), ruling=ruling)
    return open_round(fresh, CallPosition.after(round.wait), why)
