"""Making a proposal, and opening a round of decision on it. The caller holds the run's lock throughout."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef

from humantasks.access.assignees import parse_assignees
from humantasks.access.names import Named
from humantasks.agents import approval_tasks
from humantasks.agents.conf import AgentSettings
from humantasks.agents.masks import masked_secret
from humantasks.agents.models import Proposal, Round
from humantasks.agents.plans import Plan
from humantasks.agents.profiles import DECISIONS, PolicyVerdict, evaluate_policy
from humantasks.agents.rules import Decision, RuleMatch
from humantasks.agents.tools import Terms
from humantasks.tasks.lifecycle import open_task
from recovery.base.durations import parse_duration
from recovery.models import Call
from recovery.runs.extension import CallPosition, add_wait
from recovery.values import JSON


@dataclass(frozen=True)
class ProposalContext:
    """What every proposal for one call has in common."""

    run_id: UUID
    workspace: str
    source: str
    scope: str
    module: str
    terms: dict[str, Any]

    @classmethod
    def of(cls, proposal: Proposal) -> "ProposalContext":
        return cls(
            proposal.run_id,
            proposal.workspace_id,
            proposal.source,
            proposal.scope,
            proposal.module,
            proposal.terms,
        )

    def evaluate_policy(self, plan: Plan, own_call: UUID | None = None) -> PolicyVerdict:
        return evaluate_policy(plan, self.workspace, self.source, self.scope, own_call)

    def approvers_and_quorum(self, verdict: RuleMatch) -> tuple[list[str], int]:
        """Who must approve, and how many. A guardrail rule overrides the tool's own terms."""
        named = verdict.approvers or self.terms["approvers"] or AgentSettings.get().tool_approvers
        return parse_assignees(list(named)), verdict.quorum or self.terms["quorum"]


def stored_terms(terms: Terms, barred: list[Any]) -> dict[str, Any]:
    timeout = None if terms.timeout is None else parse_duration(terms.timeout, "timeout").total_seconds()
    approvers = parse_assignees(terms.approvers, "approvers") if terms.approvers else []
    return {
        "approvers": approvers,
        "quorum": terms.quorum,
        "timeout": timeout,
        "barred": list(map(str, barred)),
    }


def propose(
    origin: ProposalContext,
    plan: Plan,
    replaces: Proposal | None = None,
    *,
    editor: Named = ("", ""),
    ruling: PolicyVerdict | None = None,
) -> Proposal:
    """Save a proposal. Without `replaces`, it replaces the last rejected call of the same tool."""
    ruling = ruling or origin.evaluate_policy(plan)
    verdict = ruling.verdict
    # An edit, a deploy or a new rule must not allow a call that a person was already asked about.
    if verdict.decision == Decision.ALLOW and replaces and _awaited_approval(replaces):
        verdict = RuleMatch(
            Decision.REQUIRE_APPROVAL, "approval_required", "It replaces a proposal that needed approval."
        )
    if name := masked_secret(plan.arguments):  # an agent has copied it from what it was shown
        verdict = RuleMatch(Decision.DENY, "masked", f"The secret {name} holds a mask. Give its real value.")
    replaces = replaces or _last_rejected(origin.scope, plan)
    approvers, quorum = (
        origin.approvers_and_quorum(verdict) if verdict.decision == Decision.REQUIRE_APPROVAL else ([], 0)
    )
    before, code = replaces.plan_hash if replaces else "", f"propose.{verdict.rule}"
    DECISIONS.add(code)
    return Proposal.objects.create(
        workspace_id=origin.workspace,
        run_id=origin.run_id,
        tool=plan.tool,
        module=origin.module,
        target=plan.target,
        risk=plan.risk,
        arguments=plan.arguments.text,
        secret=sorted(plan.arguments.secret),
        digests=plan.arguments.digests(origin.scope),
        policy_id=ruling.policy_id,
        policy_version=ruling.policy_version,
        replaces=replaces,
        replaces_hash=before,
        plan_hash=plan.hash(ruling.policy_id, ruling.policy_version, before or None, origin.scope),
        decision=verdict.decision,
        code=code,
        reason=verdict.reason,
        approvers=approvers,
        quorum=quorum,
        terms=origin.terms,
        source=origin.source,
        scope=origin.scope,
        edited_by=editor[0],
        edited_key=editor[1],
    )


def _awaited_approval(proposal: Proposal) -> bool:
    asked = proposal.decision == Decision.REQUIRE_APPROVAL
    return asked and not proposal.rounds.filter(wait__task__outcome="rejected").exists()


def _last_rejected(scope: str, plan: Plan) -> Proposal | None:
    """The scope's latest rejected proposal for this tool, preferring one with the same target."""
    rejections = Round.objects.filter(proposal=OuterRef("pk"), wait__task__outcome="rejected")
    found = Proposal.objects.filter(Exists(rejections), scope=scope, tool=plan.tool, replaced_by=None)
    found = found.order_by("-id")
    return found.filter(target=plan.target).first() or found.first()


def open_round(proposal: Proposal, position: CallPosition, why: str = "") -> Call:
    """Record an approval round's wait. If a rule allowed or denied the call, it ends with no task."""
    terms = approval_tasks.terms_for(proposal) if proposal.decision == Decision.REQUIRE_APPROVAL else None
    outcome = "approved" if proposal.decision == Decision.ALLOW else "denied"
    wait = add_wait(
        approval_tasks.TOOL_APPROVAL,
        proposal.run_id,
        proposal.workspace_id,
        position,
        summary=f"{' or '.join(proposal.approvers) or 'the guardrails'} to approve {proposal.tool}",
        due_at=terms.expires_at() if terms else None,
        result=None if terms else JSON.encode({"outcome": outcome, "comment": proposal.reason}, "verdict"),
    )
    Round.objects.create(wait=wait, proposal=proposal, plan_hash=proposal.plan_hash, why=why)
    if terms:
        open_task(terms, wait.run_id, wait.id)
    return wait
