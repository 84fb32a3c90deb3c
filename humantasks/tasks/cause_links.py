"""The pages on which a task's causes are mended."""

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.urls import NoReverseMatch, reverse

from humantasks.access.permissions import authorised, has_role, is_eligible
from humantasks.kinds import kind_of
from humantasks.models import Task
from recovery.auth.access import User
from recovery.errors import Forbidden
from recovery.models import Membership, Role
from recovery.runs.extension import Link

MEMBERSHIPS = Link("Memberships", Membership, needs="change")


def new_group(name: str) -> Link:
    return Link("Create the group", Group, {"name": name}, needs="add")


def new_user() -> Link:
    return Link("Add a user", get_user_model(), needs="add")


def users() -> Link:
    """A person's groups and address are on their own page."""
    return Link("Users", get_user_model(), needs="change")


def may_reassign(user: User, task: Task) -> bool:
    if not (task.is_open and kind_of(task).transferable):
        return False
    if is_eligible(user, task) and has_role(user, task, Role.ADMIN):
        return True
    try:
        return task.quorum == 1 and not authorised(user, task).on_behalf_of
    except Forbidden:
        return False


def manage_path(task: Task) -> str:
    """Where the inbox has Reassign and Release. Empty in a project without it."""
    try:
        has_urls = getattr(settings, "ROOT_URLCONF", None)
        return f"{reverse('inbox:task', args=[task.id])}#manage" if has_urls else ""
    except NoReverseMatch:
        return ""


def reassign_or_cancel(task: Task) -> Link:
    if not kind_of(task).transferable:
        return Link("The run", task.run)
    return Link("Reassign the task", path=manage_path(task), admits=lambda user: may_reassign(user, task))
