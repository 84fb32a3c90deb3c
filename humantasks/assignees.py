"""Whom a task is for: `user:NAME`, `group:NAME` or an e-mail address."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from engagement.addresses import parse_address
from recovery.access import User
from recovery.errors import Invalid
from recovery.models import Membership, Role
from recovery.values import checked_text

MOST = 100


def parse_assignees(to: str | Sequence[str], field: str = "to") -> list[str]:
    given = list(to) if isinstance(to, list | tuple) else [to]
    if not 0 < len(given) <= MOST:
        raise Invalid(field, f"name between 1 and {MOST} assignees")
    return list(dict.fromkeys(_parse(checked_text(one, field).strip(), field) for one in given))


def _parse(text: str, field: str) -> str:
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind.lower() in ("user", "group") and name:
        return f"{kind.lower()}:{name}"
    try:
        return parse_address(text).lower()
    except Invalid:
        raise Invalid(field, f"{text!r} is not user:NAME, group:NAME or an e-mail address") from None


def is_address(assignee: str) -> bool:
    return not assignee.startswith(("user:", "group:"))


def address_of(user: User) -> str:
    address = (getattr(user, user.get_email_field_name(), "") or "").strip().lower()
    return address if "@" in address and is_address(address) else ""


def own_names(user: User) -> list[str]:
    return list(filter(None, [f"user:{user.get_username()}", address_of(user)]))


def group_names(user: User) -> list[str]:
    return [f"group:{group.name}" for group in user.groups.all()]


def names_of(user: User) -> list[str]:
    """Every assignee that means this user."""
    return [*own_names(user), *group_names(user)]


def find_user(username: str) -> User | None:
    model: User = get_user_model()
    return model._default_manager.filter(**{model.USERNAME_FIELD: username}).first()


def _accounts() -> QuerySet[User]:
    model: User = get_user_model()
    accounts: QuerySet[User] = model._default_manager.annotate(address=Lower(model.get_email_field_name()))
    return accounts


def outsiders(assignees: Iterable[str]) -> list[str]:
    """The addresses with no account. Whoever has one must sign in, so closing it ends their authority."""
    addresses = [name for name in assignees if is_address(name)]
    known = set(_accounts().filter(address__in=addresses).values_list("address", flat=True))
    return [address for address in addresses if address not in known]


def members(workspace: str, assignees: Iterable[str]) -> dict[str, list[User]]:
    """For each assignee, the active members of the workspace whom it means."""
    names, model = set(assignees), _accounts().model

    def after(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    named = Q(**{f"{model.USERNAME_FIELD}__in": after("user:")}) | Q(address__in=names)
    grouped = Q(pk__in=_accounts().filter(groups__name__in=after("group:")).values("pk"))
    joined = Membership.objects.filter(workspace_id=workspace).exclude(role=Role.VIEWER).values("user")
    users = _accounts().filter(named | grouped, Q(pk__in=joined) | Q(is_superuser=True), is_active=True)
    found = defaultdict(list)
    for user in users.order_by("pk").prefetch_related("groups"):
        for name in names.intersection(names_of(user)):
            found[name].append(user)
    return found
