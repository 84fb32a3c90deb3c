"""Claiming, delegating, reassigning, changing and drafting a task. None of these ends its wait."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.utils import timezone

from humantasks.access.assignees import find_user, outsiders, parse_assignees
from humantasks.access.permissions import (
    Person,
    account_keys,
    address_key,
    authorised,
    check_can_vote,
    claimant,
    delegator,
    has_role,
    is_eligible,
    key_of,
    may_answer,
    may_read,
    set_claim,
    unanswerable,
)
from humantasks.forms.secrets import without_secrets
from humantasks.kinds import kind_of
from humantasks.models import MAX_COMMENT, Action, Draft, Task, WorkState
from humantasks.notifications import notices
from humantasks.tasks.audit import record
from humantasks.tasks.completion import refusal
from humantasks.tasks.lifecycle import parse_priority
from humantasks.tasks.locks import lock_task
from humantasks.tasks.reminder_schedules import Clock
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.errors import Forbidden, Gone, Invalid
from recovery.models import Role
from recovery.values import JSON, checked_text, shown


def _lock_open(task: Task) -> Task:
    fresh = lock_task(task.id)
    if fresh is None:
        raise Gone("This task and its run have been deleted.")
    if not fresh.is_open:
        raise refusal(fresh)
    return fresh


def _require_answerer(task: Task, user: User) -> Person:
    """Check that the user could answer right now, and return them as a `Person`."""
    person = authorised(user, task)
    check_can_vote(task, person)
    return person


def _save_claim(task: Task, to: Person | None, by: Person | None = None) -> None:
    set_claim(task, to, by)
    task.save()


def _note(comment: str) -> str:
    return checked_text(comment, "comment", MAX_COMMENT, blank=True).strip()


def _check_transferable(task: Task) -> None:
    if not kind_of(task).transferable:
        raise Forbidden("Only the people whom this task names can answer it, so it cannot be handed on.")


@transition
def claim(task: Task, user: User) -> Task:
    """Claim a task, so that nobody else can answer it."""
    task = _lock_open(task)
    person = _require_answerer(task, user)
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
        record(task, Action.STARTED, Person.of(user))
    return task


def may_release(user: User, task: Task) -> bool:
    return user in (claimant(task), delegator(task)) or has_role(user, task, Role.ADMIN)


@transition
def release(task: Task, user: User) -> Task:
    """Release the claim. A delegated task goes back to whoever delegated it."""
    task = _lock_open(task)
    if task.claimed_by:
        if not may_release(user, task):
            raise Forbidden(f"Only {task.claimed_by} or an admin can release this task.")
        back = Person.of(giver) if (giver := delegator(task)) else None
        _save_claim(task, back)
        record(task, Action.RELEASED, Person.of(user), f"back to {back.name}" if back else "")
    return task


@transition
def delegate(task: Task, user: User, to: str, comment: str = "") -> Task:
    """Have one colleague answer in the user's place, for as long as the user still could."""
    task = _lock_open(task)
    _check_transferable(task)
    person = _require_answerer(task, user)
    if person.on_behalf_of:
        raise Forbidden(f"{person.on_behalf_of.name} delegated this task to you. Release it to give it back.")
    name = checked_text(to, "to").strip().removeprefix("user:").strip()
    other = find_user(name)
    if other is None or not is_eligible(other, task):
        raise Invalid("to", f"{name!r} is not a member of this workspace who may answer this task")
    if key_of(other.pk) in (person.key, *task.voters):
        raise Invalid("to", "choose somebody else, who has not answered yet")
    _save_claim(task, Person.of(other), person)
    record(task, Action.DELEGATED, person, f"to {name}", _note(comment))
    notices.notify_assignees(task, Action.DELEGATED, [f"user:{name}"])
    return task


@transition
def reassign(task: Task, user: User, to: str | Sequence[str], comment: str = "") -> Task:
    """Replace the assignees. Whoever is barred from answering cannot choose who does."""
    task, names = _lock_open(task), parse_assignees(to)
    _check_transferable(task)
    admin = is_eligible(user, task) and has_role(user, task, Role.ADMIN)
    # An outside address may be anyone's, and a quorum is not one assignee's to pick.
    if not admin and (_require_answerer(task, user).on_behalf_of or task.quorum > 1 or outsiders(names)):
        raise Forbidden("Only an admin can reassign a delegated task, a quorum, or to an outside address.")
    before, task.to = task.to, names
    task.barred = sorted(set(task.barred) - set(map(address_key, names))) + account_keys(names)
    if unanswerable([task]):
        raise Invalid("to", "too few of these people can answer this task: check the names")
    _save_claim(task, None)
    detail = f"from {', '.join(before)} to {', '.join(names)}"
    record(task, Action.REASSIGNED, Person.of(user), detail, _note(comment))
    notices.notify_assignees(task, Action.REASSIGNED, names)
    return task


@transition
def add_comment(task: Task, user: User, comment: str) -> Task:
    """Add a comment, even to a task that has ended."""
    if not (has_role(user, task, Role.MEMBER) and may_read(user, task)):
        raise Forbidden("Only the people whom this task concerns can comment on it.")
    text = checked_text(comment, "comment", MAX_COMMENT).strip()
    record(task, Action.COMMENTED, Person.of(user), comment=text)
    return task


def may_change(user: User, task: Task) -> bool:
    return may_answer(user, task) or has_role(user, task, Role.ADMIN)


@transition
def change(task: Task, user: User, changes: Mapping[str, Any]) -> Task:
    """Set `priority` or `due`, or both. The timeout belongs to the flow, and stays."""
    task = _lock_open(task)
    if not may_change(user, task):
        raise Forbidden("Only an assignee or an admin can change this task.")
    if "priority" in changes and (priority := parse_priority(changes["priority"])) != task.priority:
        task.priority = priority
        record(task, Action.PRIORITY_CHANGED, Person.of(user), f"to {task.priority_name}")
    if "due" in changes:
        due = task.expires_at if changes["due"] is None else Clock(timezone.now()).at(changes["due"], "due")
        if due != task.due_at:
            task.due_at = due
            detail = f"to {timezone.localtime(due):%d %b %Y, %H:%M %Z}" if due else "to none"
            record(task, Action.DUE_CHANGED, Person.of(user), detail)
    task.save()
    return task


@transition
def save_draft(task: Task, user: User, values: Mapping[str, Any], comment: str) -> None:
    """Save a private draft. It is not validated, and is left out of the audit trail."""
    task = _lock_open(task)
    authorised(user, task)
    content = JSON.encode({"values": without_secrets(values, task.schema), "comment": comment}, "draft")
    Draft.objects.update_or_create(task=task, user_id=user.pk, defaults={"content": content})


def read_draft(task: Task, user: User) -> dict[str, Any] | None:
    draft = Draft.objects.filter(task=task, user_id=user.pk).first()
    if draft is None:
        return None
    content: dict[str, Any] = shown(draft.content)
    return content | {"values": without_secrets(content["values"], task.schema)}  # it may be an old draft


def discard_draft(task: Task, user: User) -> None:
    Draft.objects.filter(task=task, user_id=user.pk).delete()
