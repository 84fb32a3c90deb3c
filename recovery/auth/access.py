"""Who is calling, in which workspace, and with what role."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db.models import Model, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from recovery.auth.hidden_runs import Hidden, hidden_from, may_see
from recovery.base.admin_sites import bide_site
from recovery.base.compiled_queries import Compiled
from recovery.base.durations import Duration, parse_moment
from recovery.errors import Forbidden, Invalid, NotFound
from recovery.ids import parse_id
from recovery.models import ApiKey, Membership, Role, Workspace
from recovery.values import digest

Row = TypeVar("Row", bound=Model)
User = Any  # the project's own user model


def _with_id(rows: QuerySet[Row], workspace: str, id: UUID) -> QuerySet[Row]:
    return rows.filter(workspace_id=workspace, pk=id).order_by()[:1]


class Finder(Generic[Row]):
    """A queryset that never changes, for `Caller.find` to search with SQL that is compiled once."""

    def __init__(self, rows: QuerySet[Row]) -> None:
        self.model = rows.model
        self.compiled: Compiled[str, UUID, Row] = Compiled(partial(_with_id, rows))


@dataclass(frozen=True)
class Caller:
    user: User
    workspace: str
    role: Role
    key: ApiKey | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return str(self.user.get_username())

    def require(self, role: Role) -> "Caller":
        if not self.role.covers(role):
            raise Forbidden(f"This needs the {role} role in {self.workspace}, and yours is {self.role}.")
        return self

    @property
    def hidden(self) -> Hidden:
        return Hidden(self.user, [], []) if self.role.covers(Role.AUDITOR) else hidden_from(self.user)

    def sees(self, row: Model) -> bool:
        return self.role.covers(Role.AUDITOR) or may_see(self.user, row)

    def visible(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        """Narrow a list to the caller's workspace, and leave out what belongs to a hidden run."""
        return rows.filter(self.hidden.visible(rows.model), workspace_id=self.workspace)

    def find(self, rows: "QuerySet[Row] | Finder[Row]", id: UUID | str) -> Row:
        """Find a row in the caller's workspace. Another workspace's, or a hidden one, is `NotFound`."""
        noun = str(rows.model._meta.verbose_name)
        lookup = rows.compiled if isinstance(rows, Finder) else partial(_with_id, rows)
        row = next(iter(lookup(self.workspace, parse_id(id, noun))), None)
        if row is None or not self.sees(row):
            raise NotFound(f"There is no such {noun} in the workspace {self.workspace}.")
        return row


@Compiled
def _memberships(user: User) -> QuerySet[Membership, tuple[str, str]]:
    return Membership.objects.filter(user=user).order_by("workspace_id").values_list("workspace_id", "role")


def roles(user: User) -> dict[str, Role]:
    """The user's role in each workspace. A superuser is an admin of them all."""
    if not user.is_active:
        return {}
    if user.is_superuser:
        return dict.fromkeys(Workspace.names(), Role.ADMIN)
    return {name: Role(role) for name, role in _memberships(user)}


def workspaces(user: User, at_least: Role = Role.VIEWER) -> list[str]:
    return [name for name, role in roles(user).items() if role.covers(at_least)]


def role_opens_admin() -> bool:
    """True of Bide's own site. One that its screens share is the host's, and only Staff status opens it."""
    return bool(getattr(bide_site(), "opens_to_admin_role", False))


def colleagues(user: User) -> QuerySet[User]:
    """The users whose names this user may see: the people of their own workspaces."""
    everybody: QuerySet[User] = get_user_model()._default_manager.all()
    if user.is_superuser:
        return everybody
    joined = Membership.objects.filter(workspace__in=workspaces(user)).values("user")
    return everybody.filter(Q(pk__in=joined) | Q(pk=user.pk))


def caller_in(workspace: str, user: User) -> Caller | None:
    role = roles(user).get(workspace)
    return Caller(user, workspace, role) if role else None


@Compiled
def _key_with_role(hashed: str) -> QuerySet[Any]:
    joined = Membership.objects.filter(user=OuterRef("user"), workspace=OuterRef("workspace"))
    keys = ApiKey.objects.filter(digest=hashed).select_related("user")
    return keys.annotate(member_role=Subquery(joined.values("role")))


def caller_for_key(secret: str) -> Caller | None:
    """The caller that an API key stands for. Never cached, so a revocation holds at once everywhere."""
    key = _key_with_role.first(digest(secret))
    if key is None or key.ending or not key.user.is_active:
        return None
    role = roles(key.user).get(key.workspace_id) if key.user.is_superuser else key.member_role
    return Caller(key.user, key.workspace_id, Role(role), key) if role else None


def issue_key(
    user: User,
    workspace: str,
    secret: str = "",
    *,
    expires: Duration | None = None,
    rate_limit: int | None = None,
) -> str:
    """Create an API key and return it. Only its digest is stored, so it cannot be shown again."""
    if rate_limit is not None and not 0 < rate_limit < 2**31:
        raise Invalid("rate_limit", "it must be at least 1 request a minute, and at most two billion")
    expires_at = None if expires is None else checked_expiry(parse_moment(expires, "expires"))
    secret = secret or new_key()
    prefix, hashed = prefix_and_digest(secret)
    ApiKey.objects.get_or_create(
        digest=hashed,
        defaults={
            "user": user,
            "workspace_id": workspace,
            "prefix": prefix,
            "expires_at": expires_at,
            "rate_limit": rate_limit,
        },
    )
    return secret


def checked_expiry(moment: datetime) -> datetime:
    if moment <= timezone.now():
        raise Invalid("expires", "it must be in the future, or the key would never work")
    return moment


def revoke_keys(keys: QuerySet[ApiKey]) -> int:
    """Revoke keys and count them. The rows stay, as a record of who had a key and until when."""
    return keys.filter(revoked_at=None).update(revoked_at=timezone.now())


def new_key() -> str:
    return f"bide_{secrets.token_urlsafe(32)}"


def keys_like(text: str) -> Q:
    """Filter by a whole key as it is pasted, or by its start as the admin shows it."""
    given = text.strip().strip("\"'").rstrip("…. ").rpartition(" ")[2]  # perhaps after "Bearer"
    prefix, hashed = prefix_and_digest(given)
    return Q(prefix=prefix) if given == prefix else Q(digest=hashed)


def prefix_and_digest(secret: str) -> tuple[str, str]:
    """The two parts of an API key that are stored."""
    return secret[:11], digest(secret)
