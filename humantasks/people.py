"""Who may read and answer a task. Nothing here is cached: authority is that of the moment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.contrib.auth import get_user_model

from humantasks.assignees import address_of, find_user, is_address, members, names_of, outsiders
from humantasks.kinds import kind_of
from humantasks.models import BareWait, Question, Task, Vote
from recovery.access import User, caller_in
from recovery.errors import Forbidden
from recovery.models import Role, Run

UNCHECKED = "name:"  # begins the key of someone whom a test made up


@dataclass(frozen=True)
class Person:
    """One who answers. `key` tells people apart, and outlives a change of name."""

    name: str
    key: str
    user: User | None = None
    on_behalf_of: "Person | None" = None

    @classmethod
    def of(cls, user: User, on_behalf_of: "Person | None" = None) -> "Person":
        return cls(user.get_username(), key_of(user.pk), user, on_behalf_of)

    @property
    def keys(self) -> list[str]:
        """A delegate's answer uses up the delegator's too."""
        return [self.key, *([self.on_behalf_of.key] if self.on_behalf_of else [])]


def key_of(user_id: object) -> str:
    return f"id:{user_id}"


def address_key(address: str) -> str:
    return f"address:{address}"


def account_keys(assignees: Sequence[str]) -> list[str]:
    """The addresses that have an account. They are barred, so deleting it makes no outsider of its owner."""
    addresses = [name for name in assignees if is_address(name)]
    return sorted(map(address_key, set(addresses) - set(outsiders(addresses))))


def starters(run: Run) -> Iterator[object]:
    """The ids of whoever started it and the runs that it came from: a fork still asks for the first."""
    yield run.started_by_id
    source = Run.objects.filter(id=run.source_id).first() if run.source_id else None
    if earlier := source or run.parent:
        yield from starters(earlier)


def has_role(user: User, question: Question, role: Role) -> bool:
    caller = caller_in(question.workspace_id, user)
    return caller is not None and caller.role.covers(role)


def is_eligible(user: User, question: Question) -> bool:
    return has_role(user, question, Role.MEMBER) and key_of(user.pk) not in question.barred


def is_assignee(user: User, question: Question) -> bool:
    """A superuser counts, since one could join any group. So does an admin where no task told anyone."""
    if user.is_superuser or set(question.to) & set(names_of(user)):
        return True
    return isinstance(question, BareWait) and has_role(user, question, Role.ADMIN)


def _delegator(username: str, question: Question) -> User | None:
    user = find_user(username) if username else None
    return user if user and is_eligible(user, question) and is_assignee(user, question) else None


def authorised(user: User, question: Question) -> Person:
    """The user as one who may answer, read afresh. Raises `Forbidden` with the reason."""
    user = get_user_model()._default_manager.filter(pk=user.pk).first()
    if user is None or not has_role(user, question, Role.MEMBER):
        raise Forbidden("Only an active member of this task's workspace can answer it.")
    if key_of(user.pk) in question.barred:
        raise Forbidden("This request is your own, so somebody else must answer it.")
    if address_key(address_of(user)) in question.voters:
        raise Forbidden("You have already answered, through a link. Somebody else must answer now.")
    holds = isinstance(question, Task) and question.claimed_by == user.get_username()
    if holds and (delegator := _delegator(getattr(question, "delegated_by", ""), question)):
        return Person.of(user, Person.of(delegator))
    if not is_assignee(user, question):
        raise Forbidden(f"This task is for {', '.join(question.to)}, so you cannot answer it.")
    return Person.of(user)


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
        return is_eligible(user, task) and _delegator(vote.on_behalf_of, task) is not None
    return may_answer(user, task)


def holder(task: Task) -> str:
    """Who has claimed it. The claim of someone who may no longer answer holds nobody up."""
    user = find_user(task.claimed_by) if task.claimed_by else None
    return task.claimed_by if user and may_answer(user, task) else ""


def may_read(user: User, task: Task) -> bool:
    """Its assignees, the workspace's admins, whoever started its run and whoever has acted on it."""
    caller = caller_in(task.workspace_id, user)
    return caller is not None and (
        caller.role == Role.ADMIN
        or caller.name == task.claimed_by
        or is_assignee(user, task)
        or Run.objects.filter(id=task.run_id, started_by=user.pk).exists()
        or task.events.filter(actor=caller.name).exists()
    )


def unanswerable(tasks: Sequence[Task]) -> list[Task]:
    """The open tasks that have too few people left to decide them. A few queries for each workspace."""
    by_workspace = defaultdict(list)
    for task in tasks:
        if task.is_open:
            by_workspace[task.workspace_id].append(task)
    stuck = []
    for workspace, open_tasks in by_workspace.items():
        names = {name for task in open_tasks for name in task.to}
        inside, outside = members(workspace, names), set(outsiders(names))
        for task in open_tasks:
            keys = {key_of(user.pk) for name in task.to for user in inside[name]}
            if kind_of(task).transferable:
                keys.update(map(address_key, outside.intersection(task.to)))
            if len(keys - {*task.barred, *task.voters}) < task.quorum - task.approvals:
                stuck.append(task)
    return stuck
