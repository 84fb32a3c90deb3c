"""Filters for task lists."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from humantasks.access.assignees import group_names, names_of, own_names
from humantasks.access.permissions import is_user, key_of
from humantasks.models import Task, TaskStatus
from recovery.auth.access import User

OPEN = Q(status=TaskStatus.OPEN)


def listed() -> QuerySet[Task]:
    """All tasks, without the columns that are large or secret."""
    return Task.objects.defer("details", "schedule", "callback_url")


def overdue() -> Q:
    return OPEN & Q(due_at__lte=timezone.now())


def addressed_to(user: User) -> Q:
    return Q(to__overlap=names_of(user)) | is_user(user, "claimed_by", "claimed_key")


def awaiting(user: User) -> Q:
    """Open tasks that the user has neither answered nor been barred from."""
    key = [key_of(user.pk)]
    return OPEN & ~Q(voters__contains=key) & ~Q(barred__contains=key)


def personal(user: User) -> Q:
    return Q(to__overlap=own_names(user)) | is_user(user, "claimed_by", "claimed_key")


def of_groups(user: User) -> Q:
    return Q(to__overlap=group_names(user))


def matching(words: str) -> Q:
    return Q(*(Q(title__icontains=word) for word in words.replace("\x00", " ").split()[:20]))
