"""Single sign-on's settings, and what the provider's groups grant."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Self

from django.contrib.auth.models import Group, User
from django.core.validators import slug_re
from pydantic import Field, HttpUrl, field_validator, model_validator
from pydantic_settings import NoDecode

from config.auth.security import LOOPBACK
from recovery.base.conf import Names, Settings
from recovery.base.durations import Span
from recovery.models import DEFAULT_WORKSPACE, Membership, Role, Workspace

EVERYONE = "*"
# An auditor changes nothing, even where a grant to everybody would make them a member.
_PRECEDENCE = [Role.VIEWER, Role.MEMBER, Role.AUDITOR, Role.ADMIN]
_EXAMPLE = '{"Finance": ["member", "group:finance"], "Platform": ["admin:default"]}'


@dataclass
class Grants:
    roles: dict[str, Role] = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)
    superuser: bool = False

    @classmethod
    def of(cls, grants: Iterable[str]) -> Self:
        """Parse and combine grants. Where several name one workspace, one role takes precedence."""
        total = cls()
        for grant in grants:
            kind, _, name = (part.strip() for part in grant.partition(":"))
            kind, workspace = kind.lower(), name or DEFAULT_WORKSPACE
            if kind == "superuser" and not name:
                total.superuser = True
            elif kind == "group" and 0 < len(name) <= 150:
                total.groups.add(name)
            elif kind in Role.values and slug_re.match(workspace) and len(workspace) <= 64:
                held = total.roles.get(workspace, Role.VIEWER)
                total.roles[workspace] = max(held, Role(kind), key=_PRECEDENCE.index)
            else:
                raise ValueError(
                    f"{grant!r} is none of group:NAME, superuser, or viewer, auditor, member or admin "
                    "with an optional :WORKSPACE"
                )
        return total

    @property
    def admit(self) -> bool:
        return bool(self.roles or self.superuser)

    def give_to(self, user: User) -> None:
        """Replace the user's roles and groups, so that leaving a group at the provider takes effect."""
        user.is_superuser = self.superuser
        user.is_staff = self.superuser or Role.ADMIN in self.roles.values()
        user.save()
        user.groups.set([Group.objects.get_or_create(name=name)[0] for name in sorted(self.groups)])
        Membership.objects.filter(user=user).exclude(workspace__in=list(self.roles)).delete()
        for name, role in self.roles.items():
            workspace = Workspace.objects.get_or_create(name=name)[0]
            Membership.objects.update_or_create(user=user, workspace=workspace, defaults={"role": role})


class OidcSettings(Settings):
    oidc_issuer: HttpUrl | None = None
    oidc_client_id: str = ""
    oidc_client_secret: str = Field("", repr=False)
    oidc_name: str = "single sign-on"
    oidc_scopes: Names = ["openid", "profile", "email"]
    oidc_groups_claim: str = "groups"
    oidc_groups: Annotated[dict[str, list[str]], NoDecode] = {}
    oidc_trust_email: bool = False
    oidc_session: Span = Field(timedelta(hours=12), ge=timedelta(minutes=1))

    @field_validator("oidc_issuer")
    @classmethod
    def _require_https(cls, issuer: HttpUrl | None) -> HttpUrl | None:
        # TLS to the token endpoint is what vouches for the ID token.
        if issuer and issuer.scheme != "https" and issuer.host not in LOOPBACK:
            raise ValueError("it must start with https://")
        return issuer

    @field_validator("oidc_groups", mode="before")
    @classmethod
    def _read_mapping(cls, value: Any) -> Any:
        try:
            mapping = json.loads(value) if isinstance(value, str) else value
            return {name: [given] if isinstance(given, str) else given for name, given in mapping.items()}
        except (ValueError, AttributeError):
            raise ValueError(f"write it as JSON, such as {_EXAMPLE}") from None

    @field_validator("oidc_groups")
    @classmethod
    def _known_grants(cls, mapping: dict[str, list[str]]) -> dict[str, list[str]]:
        Grants.of(grant for grants in mapping.values() for grant in grants)
        return mapping

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.oidc_issuer and not (self.oidc_client_id and self.oidc_groups):
            raise ValueError("BIDE_OIDC_ISSUER needs BIDE_OIDC_CLIENT_ID and BIDE_OIDC_GROUPS as well")
        return self

    def groups_left_out(self, claims: Mapping[str, Any]) -> bool:
        """Whether the groups matter and an overage claim stands in their place, as from Entra above 200."""
        name, elsewhere = self.oidc_groups_claim, claims.get("_claim_names")
        if claims.get(name) or set(self.oidc_groups) == {EVERYONE}:
            return False
        flagged = name == "groups" and str(claims.get("hasgroups")).lower() == "true"
        return flagged or f"{name}:src1" in claims or (isinstance(elsewhere, dict) and name in elsewhere)

    def grants_for(self, claims: Mapping[str, Any]) -> Grants:
        claimed = claims.get(self.oidc_groups_claim)
        theirs = [EVERYONE, *(claimed if isinstance(claimed, list) else [claimed])]
        return Grants.of(
            grant for group, grants in self.oidc_groups.items() if group in theirs for grant in grants
        )
