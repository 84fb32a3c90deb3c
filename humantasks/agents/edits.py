"""A reviewer's edit: a new proposal that takes the old one's place, and needs an approval of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from humantasks.access.permissions import authorised, check_not_claimed
from humantasks.agents.approval_tasks import check_hash
from humantasks.agents.masks import check_not_moved, check_secret
from humantasks.agents.models import Proposal
from humantasks.agents.plans import MASK, Arguments, Plan
from humantasks.agents.proposals import ProposalContext, open_round, propose
from humantasks.agents.rules import Decision
from humantasks.agents.status import last_round
from humantasks.agents.tools import find_tool, parse_target
from humantasks.models import Action, Task
from humantasks.tasks.audit import record
from humantasks.tasks.completion import refusal
from humantasks.tasks.locks import lock_task
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.errors import Conflict, Forbidden, Invalid
from recovery.runs.extension import CallPosition, wake_run, withdraw_wait


def edit(
    proposal: Proposal, user: User, plan_hash: str, changes: Mapping[str, Any], target: str | None = None
) -> Proposal:
    """Replace a proposal. `changes` has only the changed arguments; a secret left masked is kept."""
    task = Task.objects.filter(wait=last_round(proposal).wait).first()
    if task is None:
        raise Conflict(_("The guardrails decided this proposal, so there is nothing to edit."))
    authorised(user, task)
    check_hash(plan_hash, proposal.plan_hash)
    return _replace(task, user, proposal, _edited(proposal, changes, target))


def _edited(proposal: Proposal, changes: Mapping[str, Any], target: str | None) -> Plan:
    old = proposal.plan
    given = {name: value for name, value in changes.items() if name not in proposal.secret or value != MASK}
    arguments = Arguments.of({**old.arguments.values, **given}, proposal.secret)
    edits = {name: arguments.values[name] for name in given}
    if proposal.secret:
        _check_masks(old, edits, target)
    if proposal.outside:
        plan = replace(
            old, arguments=arguments, target=old.target if target is None else parse_target(target)
        )
    elif target is not None:
        raise Invalid("target", _("a marked tool's target follows from its arguments"))
    elif tool := find_tool(proposal.tool, proposal.module):
        plan = tool.plan(tool.normalise(arguments))
    else:
        raise Conflict(
            _("The web process does not know the tool %s. List its module in BIDE_FLOWS.") % proposal.tool
        )
    for name in (plan.arguments.secret - old.arguments.secret) & set(edits):  # secret by its new value's type
        check_secret(name, edits[name])
    if (plan.target, plan.arguments.digests()) == (old.target, old.arguments.digests()):
        raise Invalid("arguments", _("nothing has changed"))
    return plan


def _check_masks(old: Plan, edits: Mapping[str, Any], target: str | None) -> None:
    check_not_moved("target", "the target", target, old.target)
    for name, value in edits.items():
        if name in old.arguments.secret:
            check_secret(name, value, old.arguments.values[name])
        else:
            check_not_moved("arguments", name, value, old.arguments.values.get(name))


@transition
def _replace(seen: Task, user: User, proposal: Proposal, plan: Plan) -> Proposal:
    task = lock_task(seen.id) or seen
    person = authorised(user, task)
    if not task.is_open:
        raise refusal(task)
    check_not_claimed(task, person)
    origin = ProposalContext.of(proposal)
    ruling = origin.evaluate_policy(plan)
    if ruling.verdict.decision == Decision.DENY:
        raise Forbidden(
            _("The guardrails deny the edited call, so nothing was changed.") + f" {ruling.verdict.reason}"
        )
    edited = propose(origin, plan, proposal, editor=(person.name, person.key), ruling=ruling)
    record(task, Action.COMMENTED, person, comment=f"Edited the call. Proposal {edited} replaces this one.")
    withdraw_wait(task.wait_id)
    open_round(edited, CallPosition.after(task.wait))
    wake_run(task.run_id)  # so that a worker in mid-replay cannot go on without this round
    return edited
