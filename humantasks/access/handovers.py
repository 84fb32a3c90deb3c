"""Who may claim, release, delegate and reassign a task. The transitions and the buttons both ask here."""

from collections.abc import Sequence

from django.utils.translation import gettext as _

from humantasks.access.assignees import outsiders
from humantasks.access.names import full_name
from humantasks.access.permissions import (
    Person,
    absent_assignees,
    authorised,
    check_can_vote,
    claimant,
    delegator,
    has_role,
    is_eligible,
    may_answer,
)
from humantasks.kinds import kind_of
from humantasks.models import Task
from recovery.auth.access import User
from recovery.errors import Conflict, Forbidden
from recovery.models import Role


def require_answerer(user: User, task: Task) -> Person:
    """Check that the user could answer right now, and return them as a `Person`."""
    person = authorised(user, task)
    check_can_vote(task, person)
    return person


def require_delegator(user: User, task: Task) -> Person:
    """Check that the user could answer right now in their own name, and that the task can be handed on."""
    _check_transferable(task)
    person = require_answerer(user, task)
    _check_acts_for_nobody(task, person)
    return person


def check_can_reassign(user: User, task: Task, to: Sequence[str] = ()) -> None:
    """Whoever is barred from answering cannot choose who does, even as an admin."""
    if is_eligible(user, task) and has_role(user, task, Role.ADMIN):
        _check_transferable(task)
        return
    require_delegator(user, task)
    # An outside address may be anyone's, and a quorum is not one assignee's to pick.
    if task.quorum > 1 or outsiders(to):
        raise Forbidden(_("Only an admin can reassign a quorum, or to an outside address."))


def may_reassign(user: User, task: Task) -> bool:
    if not task.is_open:
        return False
    try:
        check_can_reassign(user, task)
    except (Forbidden, Conflict):
        return False
    return True


def _check_transferable(task: Task) -> None:
    if not kind_of(task).transferable:
        raise Forbidden(_("Only the people whom this task names can answer it, so it cannot be handed on."))


def _check_acts_for_nobody(task: Task, person: Person) -> None:
    if (other := person.on_behalf_of) is None:
        return
    words = {"name": full_name(other.user)}
    if other.user == delegator(task) and person.user == claimant(task):
        raise Forbidden(_("%(name)s delegated this task to you. Release it to give it back.") % words)
    raise Forbidden(_("You stand in for %(name)s, so you can answer this task but not hand it on.") % words)


def _stands_in(substitute: User | None, absent: User | None, task: Task) -> bool:
    return bool(substitute and absent and is_eligible(substitute, task)) and (
        absent in absent_assignees(substitute, task)
    )


def releaser(user: User, task: Task) -> Person | None:
    """A substitute may release what the absent person could, and that person their substitute's claim."""
    holder, giver = claimant(task), delegator(task)
    if user in (holder, giver) or has_role(user, task, Role.ADMIN):
        return Person.of(user)
    for absent in (holder, giver):
        if _stands_in(user, absent, task):
            return Person.of(user, Person.of(absent))
    return Person.of(user) if holder and _acts_for(holder, task) == user else None


def _acts_for(user: User, task: Task) -> User | None:
    other = authorised(user, task).on_behalf_of if may_answer(user, task) else None
    return other and other.user


def may_release(user: User, task: Task) -> bool:
    return releaser(user, task) is not None
