"""The pages on which a task's causes are mended."""

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.urls import NoReverseMatch, reverse

from humantasks.access.handovers import may_reassign, may_release
from humantasks.kinds import kind_of
from humantasks.models import Task
from recovery.models import Membership
from recovery.runs.extension import Link

MEMBERSHIPS = Link("Memberships", Membership, needs="change")


def new_group(name: str) -> Link:
    return Link("Create the group", Group, {"name": name}, needs="add")


def new_user() -> Link:
    return Link("Add a user", get_user_model(), needs="add")


def users() -> Link:
    """A person's groups and address are on their own page."""
    return Link("Users", get_user_model(), needs="change")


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


def release(task: Task) -> Link:
    return Link("Release the task", path=manage_path(task), admits=lambda user: may_release(user, task))
