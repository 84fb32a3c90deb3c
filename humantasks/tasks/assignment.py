"""Claiming, delegating, reassigning and changing a task. None of these ends its wait."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from django.contrib.auth.models import Group
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.access.assignees import address_of, find_user, members, parse_assignees
from humantasks.access.handovers import check_can_reassign, releaser, require_answerer, require_delegator
from humantasks.access.names import full_name, person_name
from humantasks.access.permissions import (
    Person,
    account_keys,
    address_key,
    authorised,
    claimant,
    delegator,
    has_role,
    is_eligible,
    may_answer,
    may_read,
    set_claim,
    unanswerable,
)
from humantasks.models import MAX_COMMENT, Action, Task, WorkState
from humantasks.notifications import notices
from humantasks.tasks.audit import record
from humantasks.tasks.completion import lock_open_task
from humantasks.tasks.lifecycle import parse_priority
from humantasks.tasks.reminder_schedules import Clock
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.errors import Forbidden, Invalid
from recovery.models import Role
from recovery.values import checked_text


def _save_claim(task: Task, to: Person | None, by: Person | None = None) -> None:
    set_claim(task, to, by)
    task.save()


def _note(comment: str) -> str:
    return checked_text(comment, "comment", MAX_COMMENT, blank=True).strip()


@transition
def claim(task: Task, user: User) -> Task:
    """Claim a task, so that nobody else can answer it."""
    task = lock_open_task(task)
    person = require_answerer(user, task)
    if claimant(task) != person.user:
        _save_claim(task, person)
        record(task, Action.CLAIMED, person)
    return task


@transition
def start(task: Task, user: User) -> Task:
    task = claim(task, user)
    if task.work_state != WorkState.IN_PROGRESS:
        task.work_state = WorkState.IN_PROGRESS
        task.save()
        record(task, Action.STARTED, authorised(user, task))
    return task


@transition
def release(task: Task, user: User) -> Task:
    """Release the claim. A delegated task goes back to whoever delegated it."""
    task = lock_open_task(task)
    if task.claimed_by:
        if (person := releaser(user, task)) is None:
            name = person_name(task.claimed_by, task.claimed_key)
            raise Forbidden(_("Only %(name)s or an admin can release this task.") % {"name": name})
        back = Person.of(giver) if (giver := delegator(task)) else None
        _save_claim(task, back)
        detail, facts = (f"back to {back.name}", {"name": back.name, "key": back.key}) if back else ("", {})
        record(task, Action.RELEASED, person, detail, **facts)
    return task


def _leaves_too_few(task: Task, delegate: Person) -> bool:
    """Whether a quorum would be stuck after this approval, which uses up two people's votes."""
    after = copy(task)
    after.voters, after.approvals = [*task.voters, *delegate.keys], task.approvals + 1
    return bool(unanswerable([after]))


@transition
def delegate(task: Task, user: User, to: str, comment: str = "") -> Task:
    """Have one colleague answer in the user's place, for as long as the user still could."""
    task = lock_open_task(task)
    person = require_delegator(user, task)
    name = checked_text(to, "to").strip().removeprefix("user:").strip()
    other = find_user(name)
    if other is None or not is_eligible(other, task):
        problem = _("“%(name)s” is not a member of this workspace who may answer this task.")
        raise Invalid("to", problem % {"name": name[:200]})
    chosen = Person.of(other, person)
    if {chosen.key, address_key(address_of(other))} & {person.key, *task.voters}:
        raise Invalid("to", _("Choose somebody else, who has not answered yet."))
    if _leaves_too_few(task, chosen):
        problem = _(
            "Too few people would be left to approve this task, since you and %(name)s would count as one. "
            "Choose somebody who is not one of its approvers, or ask an admin to reassign it."
        )
        raise Invalid("to", problem % {"name": full_name(other)})
    _save_claim(task, Person.of(other), person)
    record(task, Action.DELEGATED, person, f"to {name}", _note(comment), name=name, key=chosen.key)
    notices.notify_assignees(task, Action.DELEGATED, [f"user:{name}"])
    return task


def _check_all_exist(task: Task, names: Sequence[str]) -> None:
    inside = members(task.workspace_id, [name for name in names if name.startswith("user:")])
    wanted = [name.removeprefix("group:") for name in names if name.startswith("group:")]
    groups = set(Group.objects.filter(name__in=wanted).values_list("name", flat=True))
    for kind, _colon, name in (one.partition(":") for one in names):
        words = {"name": name[:200]}
        if kind == "user" and not inside[f"user:{name}"]:
            raise Invalid("to", _("No active member of this workspace is named “%(name)s”.") % words)
        if kind == "group" and name not in groups:
            raise Invalid("to", _("There is no group named “%(name)s”.") % words)


@transition
def reassign(task: Task, user: User, to: str | Sequence[str], comment: str = "") -> Task:
    """Replace the assignees, and release the claim."""
    task, names = lock_open_task(task), parse_assignees(to)
    check_can_reassign(user, task, names)
    _check_all_exist(task, names)
    before, task.to = task.to, names
    freed = set(map(address_key, names)) - set(task.excluded)
    task.barred = sorted(set(task.barred) - freed) + account_keys(names)
    if unanswerable([task]):
        raise Invalid("to", _("Too few of these people can answer this task."))
    _save_claim(task, None)
    detail = f"from {', '.join(before)} to {', '.join(names)}"
    record(task, Action.REASSIGNED, Person.of(user), detail, _note(comment), before=before, to=names)
    notices.notify_assignees(task, Action.REASSIGNED, names)
    return task


@transition
def add_comment(task: Task, user: User, comment: str) -> Task:
    """Add a comment, even to a task that has ended."""
    if not (has_role(user, task, Role.MEMBER) and may_read(user, task)):
        raise Forbidden(_("Only the people whom this task concerns can comment on it."))
    text = checked_text(comment, "comment", MAX_COMMENT).strip()
    record(task, Action.COMMENTED, Person.of(user), comment=text)
    return task


def may_change(user: User, task: Task) -> bool:
    return may_answer(user, task) or has_role(user, task, Role.ADMIN)


@transition
def change(task: Task, user: User, changes: Mapping[str, Any]) -> Task:
    """Set `priority` or `due`, or both. The timeout belongs to the flow, and stays."""
    task = lock_open_task(task)
    if not may_change(user, task):
        raise Forbidden(_("Only an assignee or an admin can change this task."))
    if "priority" in changes and (priority := parse_priority(changes["priority"])) != task.priority:
        task.priority = priority
        record(
            task,
            Action.PRIORITY_CHANGED,
            Person.of(user),
            f"to {task.priority_name}",
            priority=priority.value,
        )
    if "due" in changes:
        due = task.expires_at if changes["due"] is None else Clock(timezone.now()).at(changes["due"], "due")
        if due != task.due_at:
            task.due_at = due
            detail = f"to {timezone.localtime(due):%d %b %Y, %H:%M %Z}" if due else "to none"
            record(task, Action.DUE_CHANGED, Person.of(user), detail, due=due and due.isoformat())
    task.save()
    return task
