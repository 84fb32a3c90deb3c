"""Parsing and resolving a task's assignees: `user:NAME`, `group:NAME` or an e-mail address."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from django.contrib.auth import get_user_model
from django.db.models import F, Q, QuerySet

from recovery.auth.access import User
from recovery.auth.accounts import (
    address_of as address_of,
    group_names as group_names,
    names_of as names_of,
    own_names as own_names,
    owners,
)
from recovery.base.addresses import normal_address, parse_address
from recovery.base.compiled_queries import Compiled
from recovery.base.legacy_addresses import legacy_address
from recovery.base.people import parse_name
from recovery.errors import Invalid
from recovery.models import Membership, Role
from recovery.values import checked_text

MOST = 100


def parse_assignees(to: str | Sequence[str], field: str = "to") -> list[str]:
    return _parse_all(to, field, lambda text: parse_address(text).lower())


def digested_assignees(to: str | Sequence[str]) -> list[str]:
    """The assignees as a call's digest covers them, which no release may change. Never mail these."""
    return sorted(_parse_all(to, "to", lambda text: legacy_address(text) or parse_address(text).lower()))


def describe_assignees(to: str | Sequence[str]) -> str:
    """The assignees for a wait's summary. Accepts addresses that only an earlier release allowed."""
    return " or ".join(
        _parse_all(to, "to", lambda text: normal_address(text) or legacy_address(text) or parse_address(text))
    )


def _parse_all(to: str | Sequence[str], field: str, read: Callable[[str], str]) -> list[str]:
    given = list(to) if isinstance(to, list | tuple) else [to]
    if not 0 < len(given) <= MOST:
        raise Invalid(field, f"name between 1 and {MOST} assignees")
    return list(dict.fromkeys(parse_name(checked_text(one, field).strip(), field, read) for one in given))


def is_address(assignee: str) -> bool:
    return not assignee.startswith(("user:", "group:"))


def find_user(username: str) -> User | None:
    model: User = get_user_model()
    return model._default_manager.filter(**{model.USERNAME_FIELD: username}).first()


def outsiders(assignees: Iterable[str]) -> list[str]:
    """The addresses with no account. Account holders must sign in, so closing it ends their access."""
    addresses = [name for name in assignees if is_address(name)]
    known = set(owners(addresses).values())
    return [address for address in addresses if address not in known]


def active_members(workspaces: Iterable[str]) -> QuerySet[User]:
    """The users whose role in any of these workspaces lets them answer."""
    joined = Membership.objects.filter(workspace__in=workspaces, role__in=[Role.MEMBER, Role.ADMIN])
    return get_user_model()._default_manager.filter(pk__in=joined.values("user"), is_active=True)


def _may_answer_in(workspace: str) -> QuerySet[User]:
    joined = Membership.objects.filter(workspace_id=workspace, role__in=[Role.MEMBER, Role.ADMIN])
    users = get_user_model()._default_manager.filter(is_active=True)
    return users.filter(Q(pk__in=joined.values("user")) | Q(is_superuser=True)).order_by("pk")


@Compiled
def _in_groups(workspace: str, groups: list[str]) -> QuerySet[User]:
    """A user comes once for each of these groups that they are in."""
    named: QuerySet[User] = _may_answer_in(workspace).annotate(bide_group=F("groups__name"))
    return named.filter(bide_group__in=groups)


def members(workspace: str, assignees: Iterable[str]) -> dict[str, list[User]]:
    """Map each assignee to the active workspace members that it names."""
    model: User = get_user_model()
    names = set(assignees)

    def after(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    found = defaultdict(list)
    usernames, addressed = after("user:"), list(owners(filter(is_address, names)))
    if usernames or addressed:
        named = Q(**{f"{model.USERNAME_FIELD}__in": usernames}) | Q(pk__in=addressed)
        for user in _may_answer_in(workspace).filter(named):
            for name in names.intersection(own_names(user)):
                found[name].append(user)
    if groups := after("group:"):
        for user in _in_groups(workspace, groups):
            found[f"group:{user.bide_group}"].append(user)
    return found
