"""Guardrail profiles: which one governs a call, saving a version, and trying one on past proposals."""

from collections import Counter as Tally
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import Count
from pydantic import ValidationError

from humantasks.agents.models import Execution, GuardrailProfile, GuardrailVersion, Proposal
from humantasks.agents.plans import Plan
from humantasks.agents.rules import Decision, RuleMatch, Rules, decide, matches_any
from recovery.auth.feature_gates import Gate
from recovery.base.metrics import Counter
from recovery.base.transactions import transition
from recovery.errors import Conflict

BUILT_IN = "bide:always-ask"  # no profile can have this name
DRY_RUN_SIZE = 200

_DENIALS = ["denied", "no_rule", "unjudged", "call_cap", "bad_profile", "two_profiles"]
_STAGES = {
    "propose": ["allowed", "approval_required", "no_profile", "gate_off", "masked", *_DENIALS],
    "execute": ["passed", "hash_mismatch", "policy_changed", "approver_revoked", *_DENIALS],
}
DECISIONS = Counter(
    "bide_guardrail_decisions",
    "Decisions on marked tool calls.",
    code=[f"{stage}.{rule}" for stage, rules in _STAGES.items() for rule in rules],
)


@dataclass(frozen=True)
class PolicyVerdict:
    policy_id: str
    policy_version: int
    verdict: RuleMatch


def evaluate_policy(
    plan: Plan, workspace: str, source: str, scope: str, own_call: UUID | None = None
) -> PolicyVerdict:
    """Judge a plan under the current guardrail profile. A broken or ambiguous profile denies it."""
    if not Gate.AGENT_GUARDRAIL_PROFILES.is_on:
        return _always_ask("gate_off", "Guardrail profiles are off, so every marked tool needs approval.")
    enabled = list(GuardrailProfile.objects.filter(workspace_id=workspace, enabled=True).order_by("name"))
    named = [profile for profile in enabled if matches_any(source, profile.applies_to)]
    found = named or [profile for profile in enabled if not profile.applies_to]
    if not found:
        return _always_ask("no_profile", "No guardrail profile applies, so it needs approval.")
    profile = found[0]
    if len(found) > 1:
        verdict = RuleMatch(
            Decision.DENY, "two_profiles", f"Both {profile} and {found[1]} claim to govern it."
        )
    else:
        try:
            verdict = decide(Rules.model_validate(profile.rules), plan, _call_counts(scope, own_call))
        except ValidationError:
            verdict = RuleMatch(Decision.DENY, "bad_profile", f"The profile {profile} cannot be read.")
    return PolicyVerdict(profile.name, profile.version, verdict)


def _always_ask(rule: str, reason: str) -> PolicyVerdict:
    return PolicyVerdict(BUILT_IN, 1, RuleMatch(Decision.REQUIRE_APPROVAL, rule, reason))


def _call_counts(scope: str, own_call: UUID | None) -> dict[str, int]:
    made = Execution.objects.filter(proposal__scope=scope).exclude(pk=own_call)
    return dict(made.values_list("proposal__tool").annotate(Count("pk")))


@transition
def save_profile(
    workspace: str,
    name: str,
    rules: Rules,
    *,
    by: str,
    applies_to: Sequence[str] = (),
    enabled: bool = True,
    based_on: int = 0,
) -> GuardrailProfile:
    """Save a new version, if anything changed. `based_on` is the edited version, or 0 for a new one."""
    content = {"rules": rules.model_dump(mode="json"), "applies_to": list(applies_to), "enabled": enabled}
    profile = GuardrailProfile.objects.select_for_update().filter(workspace_id=workspace, name=name).first()
    profile = profile or GuardrailProfile(workspace_id=workspace, name=name, version=0)
    if profile.version != based_on:
        raise Conflict(f"The profile {name} exists, and is at version {profile.version}. Open it afresh.")
    if all(getattr(profile, field) == value for field, value in content.items()):
        return profile
    for field, value in content.items():
        setattr(profile, field, value)
    profile.version += 1
    try:
        with transaction.atomic():
            profile.save()
    except IntegrityError:
        others = GuardrailProfile.objects.filter(workspace_id=workspace, applies_to=[], enabled=True)
        if not applies_to and (other := others.exclude(name=name).first()):
            raise Conflict(f"The profile {other} already applies to everything. Name some flows.") from None
        raise Conflict(f"Somebody has just made a profile named {name}. Open it afresh.") from None
    GuardrailVersion.objects.create(profile=profile, version=profile.version, saved_by=by, **content)
    return profile


def dry_run_profile(
    workspace: str, rules: Rules, applies_to: Sequence[str]
) -> list[tuple[Proposal, RuleMatch]]:
    """Evaluate rules against the latest proposals, without saving or counting anything."""
    recent = Proposal.objects.filter(workspace_id=workspace).order_by("-id")[:DRY_RUN_SIZE]
    proposals = [one for one in recent if not applies_to or matches_any(one.source, list(applies_to))]
    executions = Execution.objects.filter(proposal__scope__in={one.scope for one in proposals})
    made = list(executions.values_list("proposal__scope", "proposal_id", "proposal__tool"))

    def earlier(one: Proposal) -> Tally[str]:
        return Tally(tool for scope, id, tool in made if scope == one.scope and id < one.id)

    return [(one, decide(rules, one.plan, earlier(one))) for one in proposals]
