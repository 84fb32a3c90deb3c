"""Which tasks a list shows."""

from django.db.models import Q, QuerySet

from humantasks.assignees import names_of
from humantasks.models import Task
from recovery.access import User, workspaces
from recovery.models import Role


def for_user(user: User) -> Q:
    return Q(to__overlap=names_of(user)) | Q(claimed_by=user.get_username())


def tasks_for(user: User) -> QuerySet[Task]:
    """A superuser may answer any task, and so sees them all."""
    tasks = Task.objects.filter(workspace_id__in=workspaces(user, Role.MEMBER))
    return tasks if user.is_superuser else tasks.filter(for_user(user))
