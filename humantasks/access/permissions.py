"""Who may read and answer a task. Nothing is cached, so a change of permission applies at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from humantasks.access.absences import represented_by
from humantasks.access.assignees import address_of, find_user, is_address, members, names_of, outsiders
from humantasks.kinds import kind_of
from humantasks.models import BareWait, Question, Task, Vote, WorkState
from recovery.auth.access import User, caller_in
from recovery.base.compiled_queries import Compiled
from recovery.base.legacy_addresses import look_alike
from recovery.errors import Conflict, Forbidden
from recovery.models import Role, Run

UNCHECKED = "name:"  # key prefix of a person made up by a test


class Claimed(Conflict):
    """Somebody else has claimed the task."""

    code = "claimed"


@dataclass(frozen=True)
class Person:
    """Someone who answers a task. `key` identifies them, even after a change of name."""

    name: str
    key: str
    user: User | None = None
    on_behalf_of: "Person | None" = None

    @classmethod
    def of(cls, user: User, on_behalf_of: "Person | None" = None) -> "Person":
        return cls(user.get_username(), key_of(user.pk), user, on_behalf_of)

    @property
    def keys(self) -> list[str]:
        """The keys that this person's vote uses up. A delegate or a substitute also uses up another's."""
        return [self.key, *([self.on_behalf_of.key] if self.on_behalf_of else [])]


def key_of(user_id: object) -> str:
    return f"id:{user_id}"


def is_user(user: User, name_column: str, key_column: str) -> Q:
    """Filter rows that refer to this user: by key, or by name where no key was saved."""
    named = Q(**{name_column: user.get_username(), key_column: ""})
    return named | Q(**{key_column: key_of(user.pk)}) & ~Q(**{name_column: ""})


def _user(name: str, key: str) -> User | None:
    if name and key:
        return get_user_model()._default_manager.filter(pk=key.removeprefix("id:")).first()
    return find_user(name) if name else None


def claimant(task: Task) -> User | None:
    return _user(task.claimed_by, task.claimed_key)


def delegator(task: Task) -> User | None:
    return _user(task.delegated_by, task.delegated_key)


def address_key(address: str) -> str:
    return f"address:{address}"


def account_keys(assignees: Sequence[str]) -> list[str]:
    """Keys of the addresses that have an account. They are barred, so deleting it enables no link."""
    addresses = [name for name in assignees if is_address(name)]
    return sorted(map(address_key, set(addresses) - set(outsiders(addresses))))


def lineage(run: Run | None) -> Iterator[Run]:
    """The run, then its parents and the runs that it continues or was forked from."""
    while run:
        yield run
        run = run.parent or (Run.objects.filter(id=run.source_id).first() if run.source_id else None)


def starters(run: Run | None) -> list[object]:
    """The ids of the users who started this run or any of its lineage."""
    return [id for id in dict.fromkeys(one.started_by_id for one in lineage(run)) if id is not None]


def has_role(user: User, question: Question, role: Role) -> bool:
    caller = caller_in(question.workspace_id, user)
    return caller is not None and caller.role.covers(role)


def is_eligible(user: User, question: Question) -> bool:
    return has_role(user, question, Role.MEMBER) and not is_barred(user, question)


def is_barred(user: User, question: Question) -> bool:
    """Also if `exclude` named their address, before they had an account."""
    return key_of(user.pk) in question.barred or address_key(address_of(user)) in question.excluded


def is_assignee(user: User, question: Question) -> bool:
    """Includes superusers, who could join any group, and admins for a wait that notified nobody."""
    if user.is_superuser or is_named(user, question):
        return True
    return isinstance(question, BareWait) and has_role(user, question, Role.ADMIN)


def _may_delegate(user: User | None, question: Question) -> bool:
    return user is not None and is_eligible(user, question) and is_assignee(user, question)


def _answered_by_link(user: User, question: Question) -> bool:
    """Whether the user has voted by link. Release 0.1 may have used a look-alike address, now barred."""
    address = address_of(user)
    other = address_key(look_alike(address))
    return address_key(address) in question.voters or (other in question.voters and other in question.barred)


def is_named(user: User, question: Question) -> bool:
    return bool(set(question.to) & set(names_of(user)))


def absent_assignees(user: User, question: Question) -> list[User]:
    """Those for whom the user could answer today. One who has claimed it comes first, and voters last."""
    task = question if isinstance(question, Task) else None
    if task and not kind_of(task).transferable:
        return []
    absent = [one for one in represented_by(user) if is_named(one, question) and is_eligible(one, question)]
    claimed = task and absent and claimant(task)
    return sorted(absent, key=lambda one: (key_of(one.pk) in question.voters, one != claimed))


@Compiled
def _reloaded(user: User) -> QuerySet[User]:
    return get_user_model()._default_manager.filter(pk=user)


def authorised(user: User, question: Question) -> Person:
    """Reload the user and check that they may answer. Raises `Forbidden` with the reason."""
    user = _reloaded.first(user) if user.is_authenticated else None
    if user is None or not has_role(user, question, Role.MEMBER):
        raise Forbidden(_("Only an active member of this task's workspace can answer it."))
    check_not_barred(question, key_of(user.pk))
    if (address := address_key(address_of(user))) in question.excluded:
        check_not_barred(question, address)
    if _answered_by_link(user, question):
        raise Forbidden(_("You have already answered, through a link. Somebody else must answer now."))
    giver = delegator(question) if isinstance(question, Task) and user == claimant(question) else None
    if giver and _may_delegate(giver, question):
        return Person.of(user, Person.of(giver))
    if is_named(user, question):
        return Person.of(user)
    if absent := absent_assignees(user, question):
        return Person.of(user, Person.of(absent[0]))
    if not is_assignee(user, question):
        raise Forbidden(
            _("This task is for %(to)s, so you cannot answer it.") % {"to": ", ".join(question.to)}
        )
    return Person.of(user)


def check_not_barred(question: Question, key: str) -> None:
    if key in question.excluded:
        raise Forbidden(_("You had a part in an earlier step, so somebody else must answer this one."))
    if key in question.barred:
        raise Forbidden(_("This request is your own, so somebody else must answer it."))


def may_answer(user: User, question: Question) -> bool:
    try:
        authorised(user, question)
    except Forbidden:
        return False
    return True


def has_authority(task: Task, username: str) -> bool:
    """Whether someone who has answered would still be allowed to."""
    user = find_user(username)
    vote = Vote.objects.filter(wait_id=task.wait_id, by=username).first()
    if vote and vote.person.startswith(UNCHECKED):
        return True
    if user is None or (vote and vote.person.startswith("id:") and vote.person != key_of(user.pk)):
        return False  # gone, or the name is now somebody else's
    if vote and vote.on_behalf_of:
        return is_eligible(user, task) and _may_delegate(find_user(vote.on_behalf_of), task)
    return may_answer(user, task)


def holder(task: Task) -> Person | None:
    """The task's claimant. A claim by someone who may no longer answer is ignored."""
    user = claimant(task)
    return Person.of(user) if user and may_answer(user, task) else None


def set_claim(task: Task, to: Person | None, by: Person | None = None) -> None:
    """Give the claim to someone, or to nobody. The caller saves the task."""
    task.work_state = WorkState.CLAIMED if to else WorkState.UNCLAIMED
    task.claimed_by, task.claimed_key = (to.name, to.key) if to else ("", "")
    task.delegated_by, task.delegated_key = (by.name, by.key) if by else ("", "")


def rival_holder(task: Task, person: Person) -> Person | None:
    """Whoever else has the claim. That of an absent person does not keep out their substitute."""
    other = holder(task)
    if other is None or other.key == person.key:
        return None
    return None if person.user and other.user in absent_assignees(person.user, task) else other


def check_not_claimed(task: Task, person: Person) -> None:
    if other := rival_holder(task, person):
        raise Claimed(_("%(name)s has claimed this task, and must release it first.") % {"name": other.name})


def check_can_vote(question: Question, person: Person) -> None:
    """Refuse an authorised person who has already answered, or if somebody else has the claim."""
    if set(person.keys) & set(question.voters):
        raise Conflict(_("You have already answered. This task is waiting for somebody else."))
    if isinstance(question, Task):
        check_not_claimed(question, person)


def may_read(user: User, task: Task) -> bool:
    """Readers are assignees and their substitutes, admins, auditors, who asked and who acted on it."""
    caller = caller_in(task.workspace_id, user)
    return caller is not None and (
        caller.role.covers(Role.AUDITOR)
        or is_assignee(user, task)
        or user == claimant(task)
        or task.asked_key == key_of(user.pk)
        or key_of(user.pk) in task.voters
        or (caller.role.covers(Role.MEMBER) and bool(absent_assignees(user, task)))
        or Run.objects.filter(id=task.run_id, started_by=user.pk).exists()
        or task.events.filter(is_user(user, "actor", "actor_key")).exists()
    )


def unanswerable(tasks: Sequence[Task]) -> list[Task]:
    """The open tasks that have too few people left to decide them. A few queries for each workspace."""
    by_workspace = defaultdict(list)
    for task in tasks:
        if task.is_open:
            by_workspace[task.workspace_id].append(task)
    stuck = []
    for workspace, open_tasks in by_workspace.items():
        candidates = Candidates(workspace, open_tasks)
        for task in open_tasks:
            if len(candidates.of(task).keys() - {*task.barred, *task.voters}) < task.quorum - task.approvals:
                stuck.append(task)
    return stuck


class Candidates:
    """Those whom the `to` of some tasks names, whether or not they are barred or have voted.

    Each is given by key: a member as their user, and someone who answers by link as their address.
    """

    def __init__(self, workspace: str, tasks: Sequence[Task]) -> None:
        names = {name for task in tasks for name in task.to}
        self.outsiders, inside = set(outsiders(names)), members(workspace, names)
        self._members = {name: {key_of(user.pk): user for user in users} for name, users in inside.items()}

    def named(self, name: str, task: Task) -> dict[str, User | str]:
        if name in self.outsiders and kind_of(task).transferable:
            return {address_key(name): name}
        return self._members.get(name, {})

    def of(self, task: Task) -> dict[str, User | str]:
        found: dict[str, User | str] = {}
        for name in task.to:
            found |= self.named(name, task)
        return found
