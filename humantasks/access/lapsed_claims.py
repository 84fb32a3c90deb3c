"""Claims whose holder may no longer answer, found for a whole list in a few queries."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import prefetch_related_objects

from humantasks.access import absences
from humantasks.access.names import accounts_of
from humantasks.access.permissions import is_barred, is_named, set_claim
from humantasks.kinds import kind_of
from humantasks.models import Task
from recovery.auth.access import User
from recovery.models import Membership, Role


def hide_lapsed_claims(tasks: Sequence[Task]) -> None:
    """Make each open task unclaimed, in memory only, if `permissions.holder` would find no holder."""
    claimed = [task for task in tasks if task.is_open and task.claimed_by]
    if not claimed:
        return
    holders = [(task.claimed_by, task.claimed_key) for task in claimed]
    givers = [(task.delegated_by, task.delegated_key) for task in claimed]
    users = accounts_of([*holders, *givers])
    represented = defaultdict(list)
    for absence in absences.current().filter(substitute__in=users.values()).select_related("user"):
        represented[absence.substitute_id].append(absence.user)
    everybody = [*users.values(), *(user for absent in represented.values() for user in absent)]
    prefetch_related_objects(everybody, "groups")
    memberships = Membership.objects.filter(user__in=everybody, role__in=[Role.MEMBER, Role.ADMIN])
    joined = set(memberships.values_list("user", "workspace"))

    def is_eligible(user: User, task: Task) -> bool:
        if user is None or not user.is_active or is_barred(user, task):
            return False
        return user.is_superuser or (user.pk, task.workspace_id) in joined

    def still_holds(task: Task, user: User, giver: User) -> bool:
        if any(is_eligible(one, task) and (one.is_superuser or is_named(one, task)) for one in (user, giver)):
            return True
        absent = represented[user.pk] if kind_of(task).transferable else []
        return any(is_eligible(one, task) and is_named(one, task) for one in absent)

    for task, holder, giver in zip(claimed, holders, givers, strict=True):
        user = users.get(holder)
        if not (is_eligible(user, task) and still_holds(task, user, users.get(giver))):
            set_claim(task, None)
