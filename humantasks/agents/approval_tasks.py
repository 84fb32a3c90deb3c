"""A proposal as a task in the inbox."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.translation import gettext as _, gettext_lazy

from humantasks.access.names import assignee_names, person_name
from humantasks.access.permissions import has_authority, may_answer
from humantasks.agents.display import with_code_points
from humantasks.agents.models import Proposal, Round
from humantasks.agents.status import display_context, show_proposal
from humantasks.kinds import Submission, TaskKind
from humantasks.models import Outcome, Task, TaskStatus
from humantasks.tasks.lifecycle import ANSWER, APPROVAL, TaskTerms
from recovery.auth.access import User
from recovery.errors import Conflict, Invalid
from recovery.models import Closure
from recovery.runs.extension import WaitKind

TOOL_APPROVAL = WaitKind(
    "tool_approval", Closure.WAITING_APPROVAL, APPROVAL.abandoned, causes=APPROVAL.causes
)
_PRIORITIES = {"high": "high", "critical": "urgent"}
_RISKS = {
    "low": gettext_lazy("low risk"),
    "medium": gettext_lazy("medium risk"),
    "high": gettext_lazy("high risk"),
    "critical": gettext_lazy("critical risk"),
}
_STATUSES = {
    "pending": gettext_lazy("pending"),
    "approved": gettext_lazy("approved"),
    "rejected": gettext_lazy("rejected"),
    "denied": gettext_lazy("denied"),
    "replaced": gettext_lazy("replaced"),
    "expired": gettext_lazy("expired"),
    "cancelled": gettext_lazy("cancelled"),
    "running": gettext_lazy("running"),
    "succeeded": gettext_lazy("succeeded"),
    "failed": gettext_lazy("failed"),
    "unknown": gettext_lazy("unknown"),
}


class WrongHash(Conflict):
    code = "wrong_hash"


def check_hash(named: Any, plan_hash: str) -> None:
    if not named:
        raise Invalid("plan_hash", "name the hash of the proposal that you saw")
    if str(named).strip().lower() != plan_hash:
        raise WrongHash(_("That is not the hash of this proposal. Read the proposal again."))


def _round(task: Task) -> Round:
    return Round.objects.select_related("proposal").get(wait_id=task.wait_id)


def _check(task: Task, user: User | None, submission: Submission) -> None:
    named = submission.extra.get("plan_hash")
    if named or submission.outcome == Outcome.APPROVED:  # saying no is safe without it
        check_hash(named, _round(task).plan_hash)


def _panel(task: Task, user: User) -> str:
    round = _round(task)
    editable = task.is_open and may_answer(user, task)
    chain = [round.proposal, *Proposal.objects.filter(replaces=round.proposal).only("id")]
    later = Task.objects.filter(wait__round__proposal__in=chain, id__gt=task.id)
    successor = None if task.is_open else later.order_by("id").first()
    context = display_context(round.proposal)
    context |= {"why": round.why, "editable": editable, "successor": successor and successor.id}
    risk, status = round.proposal.risk, context["shown"].status
    context |= {"risk_label": _RISKS.get(risk, risk), "status_label": _STATUSES.get(status, status)}
    source = round.proposal.source
    context["source"] = assignee_names([source]) if source.startswith("user:") else source
    if (before := context["before"]) and before.status == "rejected":
        named = Task.objects.filter(id=before.task_id).values_list("answered_by", "answered_key")
        context["rejecter"] = person_name(*named.first() or ("", ""))
    return render_to_string("bide/proposals/panel.html", context)


def _detail(task: Task) -> dict[str, Any]:
    round = _round(task)
    return {"plan_hash": round.plan_hash, "proposal": show_proposal(round.proposal).model_dump(mode="json")}


PROPOSAL = TaskKind(
    "proposal",
    panel=_panel,
    inputs=lambda task, user: format_html(
        '<input type="hidden" name="plan_hash" value="{}">', _round(task).plan_hash
    ),
    detail=_detail,
    extra_fields=("plan_hash",),
    check=_check,
    always_projected=True,
    one_click=False,
    transferable=False,
)


def replacements(tasks: Sequence[Task]) -> dict[UUID, UUID]:
    """For each of these tasks that a reviewer's edit ended, the id of the task that took its place."""
    ended = [task.id for task in tasks if task.kind == PROPOSAL.name and task.status == TaskStatus.CANCELLED]
    edited = Round.objects.filter(wait__task__in=ended, proposal__replaced_by__edited_by__gt="")
    new_task = "proposal__replaced_by__rounds__wait__task"
    return {
        old: new for old, new in edited.order_by(f"{new_task}__id").values_list("wait__task", new_task) if new
    }


def terms_for(proposal: Proposal) -> TaskTerms:
    seconds = proposal.terms["timeout"]
    on = (
        f" on {with_code_points(proposal.target[:80])}{'…' * (len(proposal.target) > 80)}"
        if proposal.target
        else ""
    )
    return TaskTerms(
        f"Run {with_code_points(proposal.tool)[:150]}{on}?",
        proposal.approvers,
        priority=_PRIORITIES.get(proposal.risk, "normal"),
        timeout=None if seconds is None else timedelta(seconds=seconds),
        quorum=proposal.quorum,
        barred=proposal.terms["barred"],
        kind=PROPOSAL,
    )


def approval_is_valid(round: Round) -> bool:
    """Whether enough people approved this very hash, and each of them still may."""
    task = Task.objects.filter(wait_id=round.wait_id, outcome=Outcome.APPROVED).first()
    if task is None:
        return False
    valid = [
        vote
        for vote in round.wait.votes.filter(outcome=Outcome.APPROVED)
        if str(ANSWER.decode(vote.answer, "answer").extra.get("plan_hash")).strip().lower() == round.plan_hash
        and has_authority(task, vote.by)
    ]
    return len(valid) >= round.proposal.quorum
