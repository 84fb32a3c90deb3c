from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.management.base import CommandError, CommandParser
from django.db import transaction

from recovery.auth.access import issue_key, role_opens_admin
from recovery.management.base import BideCommand
from recovery.models import DEFAULT_WORKSPACE, Membership, Role, Workspace


class Command(BideCommand):
    help = "Print a new API key for a user. The user, groups, workspace and membership are made if missing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user")
        parser.add_argument("--role", type=str.lower, choices=Role.values, help="member, for a new member")
        parser.add_argument("--group", action="append", default=[], help="may be repeated")
        parser.add_argument("--workspace", default=DEFAULT_WORKSPACE)
        parser.add_argument("--expires", help="a duration such as 90d; never, by default")
        parser.add_argument("--rate-limit", type=int, help="requests a minute, in place of BIDE_RATE_LIMIT")

    @transaction.atomic
    def handle(self, user: str, role: str | None, group: list[str], workspace: str, **limits: Any) -> str:
        users: Any = get_user_model()
        username = user.strip()
        if not users._default_manager.filter(**{users.USERNAME_FIELD: username}).exists():
            username = _clean(users, users.USERNAME_FIELD, users.normalize_username(user))
        account = users._default_manager.get_or_create(
            **{users.USERNAME_FIELD: username}, defaults={"password": make_password(None)}
        )[0]
        place = Workspace.objects.get_or_create(name=_clean(Workspace, "name", workspace))[0]
        Membership.objects.update_or_create(
            workspace=place, user=account, defaults={"role": role} if role else {}
        )
        if not account.is_active:
            self.stderr.write(f"{username} is deactivated, so the key works only once that is undone.")
        for name in group:
            account.groups.add(Group.objects.get_or_create(name=_clean(Group, "name", name))[0])
        key = issue_key(account, place.name, expires=limits["expires"], rate_limit=limits["rate_limit"])
        if role == Role.ADMIN and not account.is_staff and not role_opens_admin():
            account.is_staff = True
            account.save()
            self.stderr.write(
                f"{username} now has Staff status, which opens this project's admin site. "
                "It stays if the role is taken away."
            )
        return key


def _clean(model: Any, field: str, value: str) -> str:
    try:
        return str(model._meta.get_field(field).clean(value.strip(), None))
    except ValidationError as error:
        raise CommandError(f"{model._meta.verbose_name} {value!r}: {' '.join(error.messages)}") from None
