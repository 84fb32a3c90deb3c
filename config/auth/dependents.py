"""What depends on a user or a group, for the admin to show before either is changed or deleted."""

from collections.abc import Iterator
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.db.models import Q
from django.http import HttpRequest

from config.auth.grants import Grants, OidcSettings
from humantasks.access.absences import not_over
from humantasks.access.permissions import is_user
from humantasks.models import Absence, Draft, Request, SlackAccount, Task
from humantasks.tasks.queries import OPEN
from recovery.admin.base import administered
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import first_few, left_without, lost_with_role, mentions
from recovery.admin.pages import list_url, page_url
from recovery.auth.access import roles
from recovery.auth.accounts import address_of
from recovery.base.addresses import normal_address
from recovery.models import ApiKey, Role
from recovery.transfers.models import Conversation, Publication


def on_group(request: HttpRequest, group: Group) -> Iterator[Dependent]:
    yield from mentions(request, [f"group:{group.name}"])
    if any(group.name in Grants.of(grants).groups for grants in OidcSettings.get().oidc_groups.values()):
        yield Dependent(f"BIDE_OIDC_GROUPS grants group:{group.name}, so the next sign-in makes it again.")


def on_change(request: HttpRequest, user: User, wanted: dict[str, Any]) -> Iterator[Dependent]:
    """What breaks if the user's page is saved with these values."""
    if wanted.get("username", user.username) != user.username:
        yield from mentions(request, [f"user:{user.username}"])
    if address_of(user) and normal_address(wanted.get("email", user.email)) != address_of(user):
        yield from mentions(request, [address_of(user)])
    if user.is_active and not wanted.get("is_active", True):
        yield from on_access(request, user)
    elif user.is_active and "groups" in wanted:
        left = [f"group:{group.name}" for group in set(user.groups.all()) - set(wanted["groups"])]
        for workspace, role in roles(user).items():
            if left and role.covers(Role.MEMBER):
                yield from left_without(request, user, workspace, left)


def on_access(request: HttpRequest, user: User) -> Iterator[Dependent]:
    """What needs the user to be able to sign in."""
    if user == request.user:
        yield Dependent(f"{user} is your own account, so you would be signed out.")
    if user.is_superuser and not User.objects.filter(is_superuser=True, is_active=True).exclude(pk=user.pk):
        yield Dependent(f"{user} is the last active superuser.")
    for workspace, role in roles(user).items():
        yield from lost_with_role(request, user, workspace, role, None)
    held = is_user(user, "claimed_by", "claimed_key")
    yield from first_few(
        Task.objects.filter(OPEN, held, workspace__in=administered(request)).order_by("id"),
        lambda task: Dependent(f"{user} has claimed the open task “{task}”.", page_url(task)),
        "claimed tasks",
    )
    if count := not_over().filter(substitute=user).count():
        yield Dependent(f"Absences in which {user} is the substitute: {count:,}.")
    if count := Publication.objects.filter(recipient=user, finished_at=None).count():
        yield Dependent(f"Files on their way to {user} in Teams: {count:,}.", list_url(Publication))


def on_existence(request: HttpRequest, user: User) -> Iterator[Dependent]:
    """What breaks or is lost if the user is deleted."""
    yield from on_access(request, user)
    if not roles(user):
        yield from mentions(request, [f"user:{user.username}"])
    going = {
        "requests, with what they entered in each form": Request.objects.filter(user=user),
        "entries in the admin's history of who changed what": LogEntry.objects.filter(user=user),
        "API keys, and the record of revoked ones": ApiKey.objects.filter(user=user),
        "absences, and the record of who stood in": Absence.objects.filter(Q(user=user) | Q(substitute=user)),
        "unsent answers": Draft.objects.filter(user=user),
        "link to Slack": SlackAccount.objects.filter(user=user),
        "link to Teams": Conversation.objects.filter(user=user),
    }
    lost = [f"{what} ({count:,})" for what, rows in going.items() if (count := rows.count())]
    if lost:
        yield Dependent(
            f"Deleting {user} deletes their {'; '.join(lost)}. Untick Active instead to keep these.",
            page_url(user),
        )
