"""Filters for task lists, and the queries for a task's votes and history."""

from collections.abc import Callable
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.functional import cached_property

from humantasks.access.absences import represented_by
from humantasks.access.assignees import address_of, group_names, names_of, own_names
from humantasks.access.permissions import address_key, is_user, key_of
from humantasks.kinds import TASK_KINDS, kind_of
from humantasks.models import Task, TaskEvent, TaskStatus, Vote
from recovery.auth.access import User, workspaces
from recovery.base.compiled_queries import Compiled
from recovery.models import Role

OPEN = Q(status=TaskStatus.OPEN)
NONE = Q(pk__in=[])


def listed() -> QuerySet[Task]:
    """All tasks, without the columns that are large or secret."""
    return Task.objects.defer("details", "schedule", "callback_url")


@Compiled
def votes_on(wait_id: UUID) -> QuerySet[Vote]:
    return Vote.objects.filter(wait=wait_id)


@Compiled
def history_of(task: Task) -> QuerySet[TaskEvent]:
    return TaskEvent.objects.filter(task=task)


def overdue() -> Q:
    return OPEN & Q(due_at__lte=timezone.now())


def addressed_to(user: User) -> Q:
    return UserTasks(user).addressed()


def answered_by(user: User) -> Q:
    """Also through a link, a delegate or a substitute."""
    address = address_of(user)
    return Q(voters__overlap=[key_of(user.pk), *([address_key(address)] if address else [])])


def awaiting(user: User) -> Q:
    """Open tasks that the user has neither answered nor been barred from."""
    return OPEN & ~answered_by(user) & ~Q(barred__contains=[key_of(user.pk)])


def matching(words: str) -> Q:
    return Q(*(Q(title__icontains=word) for word in words.replace("\x00", " ").split()[:20]))


class UserTasks:
    """The filters for one user's tasks, and for those of the people whom they stand in for today."""

    def __init__(self, user: User) -> None:
        self.user = user

    @cached_property
    def _names(self) -> list[str]:
        return names_of(self.user)

    @cached_property
    def _absent(self) -> list[tuple[User, set[str]]]:
        """Each with the workspaces in which both may answer."""
        absent = represented_by(self.user)
        own = set(workspaces(self.user, Role.MEMBER)) if absent else set()
        return [(one, own.intersection(workspaces(one, Role.MEMBER))) for one in absent]

    def _as_substitute(self, names: Callable[[User], list[str]]) -> Q:
        kinds = [name for name, kind in TASK_KINDS.items() if kind.transferable]
        found = NONE
        for absent, shared in self._absent:
            found |= awaiting(absent) & Q(to__overlap=names(absent), workspace_id__in=shared, kind__in=kinds)
        return found & awaiting(self.user)

    def _claimed(self) -> Q:
        """A claim alone gives no right to answer: a substitute's lapses when the absence ends."""
        claimed = is_user(self.user, "claimed_by", "claimed_key")
        if self.user.is_superuser:
            return claimed
        return claimed & (~Q(delegated_by="") | Q(to__overlap=self._names) | self._as_substitute(names_of))

    def addressed(self) -> Q:
        return Q(to__overlap=self._names) | self._claimed() | self._as_substitute(names_of)

    def personal(self) -> Q:
        return Q(to__overlap=own_names(self.user)) | self._claimed() | self._as_substitute(own_names)

    def of_groups(self) -> Q:
        groups = [name for name in self._names if name.startswith("group:")]
        return Q(to__overlap=groups) | self._as_substitute(group_names)

    def waiting_for_others(self) -> Q:
        # Only a quorum is open after a vote, and a delegated task is claimed. Saying so guides the planner.
        delegated = Q(claimed_by__gt="") & is_user(self.user, "delegated_by", "delegated_key")
        return OPEN & (answered_by(self.user) & Q(quorum__gt=1) | delegated & Q(to__overlap=self._names))

    def done(self) -> Q:
        theirs = Q(to__overlap=self._names) | is_user(self.user, "claimed_by", "claimed_key")
        return ~OPEN & (theirs | answered_by(self.user))

    def stands_in_for(self, task: Task) -> User | None:
        """For whom the user would answer this task, as `permissions.authorised` picks. It makes no query."""
        passed, key = {*task.barred, *task.voters}, key_of(self.user.pk)
        if not task.is_open or not kind_of(task).transferable or key in passed:
            return None
        if set(task.to) & set(self._names) or (task.delegated_by and task.claimed_key == key):
            return None
        absent = [
            one
            for one, shared in self._absent
            if task.workspace_id in shared
            and key_of(one.pk) not in passed
            and set(task.to) & set(names_of(one))
        ]
        return min(absent, key=lambda one: key_of(one.pk) != task.claimed_key, default=None)
