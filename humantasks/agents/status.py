"""A proposal's status, and its views for the API and the pages. Secret arguments are masked."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import UUID

from django.db.models import Prefetch, QuerySet
from django.utils.safestring import SafeString
from pydantic import BaseModel

from humantasks.access.permissions import may_read
from humantasks.agents.display import display_text, invisible_characters, marked_up
from humantasks.agents.models import Proposal, Round
from humantasks.agents.plans import MASK
from humantasks.models import Task
from recovery.auth.access import Caller
from recovery.models import FINISHED, CallState, Role
from recovery.values import shown


class Standing(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    DENIED = "denied"
    REPLACED = "replaced"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"


_OF_EFFECT: dict[str, Standing] = {
    CallState.RUNNING: Standing.RUNNING,
    CallState.CHECKING: Standing.UNKNOWN,
    CallState.UNKNOWN: Standing.UNKNOWN,
    CallState.SUCCEEDED: Standing.SUCCEEDED,
    CallState.FAILED: Standing.FAILED,
}
_OF_WAIT: dict[str, Standing] = {CallState.WAITING: Standing.PENDING, CallState.EXPIRED: Standing.EXPIRED}


def with_status(proposals: QuerySet[Proposal]) -> QuerySet[Proposal]:
    """Prefetch what `proposal_status` reads, so that a list costs two queries."""
    rounds = Prefetch("rounds", Round.objects.select_related("wait__task"))
    related = proposals.select_related("run", "execution__call", "replaced_by").prefetch_related(rounds)
    return related.defer("arguments", "replaced_by__arguments", "run__input")


def last_round(proposal: Proposal) -> Round:
    return max(proposal.rounds.all(), key=lambda round: round.wait.count)


def proposal_status(proposal: Proposal) -> Standing:
    wait = last_round(proposal).wait
    if hasattr(proposal, "execution") and (found := _OF_EFFECT.get(proposal.execution.call.state)):
        return found
    if found := _OF_WAIT.get(wait.state):
        return found
    if wait.state == CallState.SUCCEEDED and (outcome := shown(wait.result)["outcome"]) != "approved":
        return Standing(outcome)
    if hasattr(proposal, "replaced_by"):
        return Standing.REPLACED
    if proposal.outside and proposal.run.result == json.dumps(Standing.EXPIRED):
        return Standing.EXPIRED
    over = wait.state == CallState.WITHDRAWN or proposal.run.status in FINISHED
    return Standing.CANCELLED if over else Standing.APPROVED


def undecided(ids: list[UUID]) -> Iterable[UUID]:
    """Those of these proposals that are pending, in one query."""
    rounds = Round.objects.filter(proposal__in=ids, wait__state=CallState.WAITING)
    return rounds.values_list("proposal_id", flat=True)


class PolicyOut(BaseModel):
    id: str
    version: int


class ProposalItem(BaseModel):
    id: UUID
    run_id: UUID
    task_id: UUID | None
    status: Standing
    tool: str
    target: str
    risk: str
    plan_hash: str
    policy: PolicyOut
    code: str
    replaces: UUID | None
    replaced_by: UUID | None
    created_at: datetime


class ProposalOut(ProposalItem):
    """`arguments`, `digests`, `feedback` and `result` are null for those whom it does not concern."""

    arguments: dict[str, Any] | None
    digests: dict[str, str] | None
    changed: list[str]
    reason: str
    approvers: list[str]
    quorum: int
    decided_by: str | None
    feedback: str | None
    edited_by: str | None
    result: Any


def list_proposal(proposal: Proposal) -> ProposalItem:
    wait = last_round(proposal).wait
    return ProposalItem(
        **{name: getattr(proposal, name) for name in ("id", "run_id", "tool", "target", "risk", "code")},
        task_id=wait.task.id if hasattr(wait, "task") else None,
        status=proposal_status(proposal),
        plan_hash=proposal.plan_hash,
        policy=PolicyOut(id=proposal.policy_id, version=proposal.policy_version),
        replaces=proposal.replaces_id,
        replaced_by=proposal.replaced_by.id if hasattr(proposal, "replaced_by") else None,
        created_at=proposal.created_at,
    )


def show_proposal(proposal: Proposal) -> ProposalOut:
    proposal = with_status(Proposal.objects.all()).get(id=proposal.id)
    round, before = last_round(proposal), predecessor(proposal)
    task = getattr(round.wait, "task", None)
    names = {**proposal.plan.arguments.values, **before.digests} if before else {}
    return ProposalOut(
        **dict(list_proposal(proposal)),
        arguments=proposal.plan.arguments.masked,
        digests=proposal.digests,
        changed=[name for name in names if before and before.digests.get(name) != proposal.digests.get(name)],
        reason=round.why or proposal.reason,
        approvers=proposal.approvers,
        quorum=proposal.quorum,
        decided_by=(task and task.answered_by) or None,
        feedback=task.comment if task else "",
        edited_by=proposal.edited_by or None,
        result=shown(proposal.execution.call.result) if hasattr(proposal, "execution") else None,
    )


def show_proposal_to(who: Caller, proposal: Proposal) -> ProposalOut:
    """Show a proposal, without the private fields unless the caller may read its task."""
    whole = show_proposal(proposal)
    if whole.task_id and (task := Task.objects.filter(id=whole.task_id).first()):
        concerned = may_read(who.user, task)
    else:
        concerned = who.role.covers(Role.AUDITOR) or proposal.run.started_by_id == who.user.pk
    withheld = [] if concerned else ["arguments", "digests", "feedback", "result"]
    return whole.model_copy(update=dict.fromkeys(withheld))


def predecessor(proposal: Proposal) -> Proposal | None:
    """The proposal that this one replaces, unless retention has deleted it with its run."""
    return Proposal.objects.filter(id=proposal.replaces_id).first() if proposal.replaces_id else None


@dataclass(frozen=True)
class Change:
    name: SafeString
    before: SafeString | None
    after: SafeString | None


def _texts(proposal: Proposal, secret: set[str]) -> dict[str, str]:
    values = proposal.plan.arguments.values
    return {name: MASK if name in secret else display_text(value) for name, value in values.items()}


def _facts(proposal: Proposal) -> dict[str, str]:
    policy = f"{proposal.policy_id}, version {proposal.policy_version}"
    approvers = f"{proposal.quorum} of {', '.join(proposal.approvers)}" if proposal.approvers else "none"
    return {"Target": proposal.target, "Risk": proposal.risk, "Policy": policy, "Approvers": approvers}


def changes(before: Proposal, after: Proposal) -> list[Change]:
    secret = {*before.secret, *after.secret}
    old, new, old_facts = _texts(before, secret), _texts(after, secret), _facts(before)
    rows: list[tuple[str, str | None, str | None]] = [
        (name, old_facts[name], text) for name, text in _facts(after).items() if text != old_facts[name]
    ]
    rows += [
        (name, old.get(name), new.get(name))
        for name in {**old, **new}
        if before.digests.get(name) != after.digests.get(name)
    ]
    return [
        Change(marked_up(name), *(None if text is None else marked_up(text) for text in texts))
        for name, *texts in rows
    ]


def display_context(proposal: Proposal) -> dict[str, Any]:
    """The template context for a proposal in the inbox and the admin."""
    texts, before = _texts(proposal, set(proposal.secret)), predecessor(proposal)
    everything = "".join([proposal.target, *texts, *texts.values()])
    return {
        "proposal": proposal,
        "shown": show_proposal(proposal),
        "target": marked_up(proposal.target),
        "arguments": [(marked_up(name), marked_up(text)) for name, text in texts.items()],
        "has_unseen": bool(invisible_characters(everything, keep=" \n")),
        "before": before and show_proposal(before),
        "changes": changes(before, proposal) if before else [],
    }
