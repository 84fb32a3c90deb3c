"""The bot's settings. No address has a default, so nothing is contacted until an operator names a cloud."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import BeforeValidator, ByteSize, Field, SecretStr, model_validator

from recovery.base.conf import Names, Settings
from recovery.base.durations import Span
from recovery.errors import BideError

CHUNK_UNIT = 320 * 1024  # every chunk but the last must be a multiple of this

_PUBLIC_CLOUD: dict[str, Any] = {
    "teams_login_url": "https://login.microsoftonline.com",
    "teams_openid_url": "https://login.botframework.com/v1/.well-known/openidconfiguration",
    "teams_issuer": "https://api.botframework.com",
    "teams_scope": "https://api.botframework.com/.default",
    # No wildcard: other Azure customers share trafficmanager.net.
    "teams_service_hosts": ["smba.trafficmanager.net", "smba.infra.gcc.teams.microsoft.com"],
    "teams_upload_hosts": ["*.sharepoint.com"],
}

_Trimmed = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Https = Annotated[str, Field(pattern=r"^(https://\S+)?$")]


class NoBot(BideError):
    status = 503
    code = "teams_not_set_up"


class TeamsSettings(Settings):
    teams_app_id: Annotated[UUID | None, _Trimmed] = None
    teams_app_secret: SecretStr = SecretStr("")
    teams_tenant_id: Annotated[UUID | None, _Trimmed] = None
    teams_cloud: Annotated[Literal["public"] | None, _Trimmed] = None
    teams_login_url: _Https = ""
    teams_openid_url: _Https = ""
    teams_issuer: str = ""
    teams_scope: str = ""
    teams_service_hosts: Names = []
    teams_upload_hosts: Names = []
    teams_claim: Span = timedelta(seconds=90)
    teams_timeout: Span = Field(timedelta(seconds=30), gt=timedelta(0))
    teams_consent_expiry: Span = Field(timedelta(hours=1), gt=timedelta(0))
    teams_max_file: ByteSize = Field(ByteSize(50 * 1024**2), gt=0)
    teams_chunk: ByteSize = ByteSize(16 * CHUNK_UNIT)

    @model_validator(mode="before")
    @classmethod
    def _add_cloud_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _PUBLIC_CLOUD | given if given.get("teams_cloud") else given

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.teams_claim < 2 * self.teams_timeout:
            raise ValueError("BIDE_TEAMS_CLAIM must be at least twice BIDE_TEAMS_TIMEOUT")
        if self.teams_chunk % CHUNK_UNIT or not 0 < self.teams_chunk < 60 * 1024**2:
            raise ValueError("BIDE_TEAMS_CHUNK must be a multiple of 320KiB, and under 60MiB")
        needed = ["teams_app_id", "teams_app_secret", "teams_tenant_id"]
        if not any(getattr(self, name) for name in needed):
            return self
        needed += _PUBLIC_CLOUD if self.teams_login_url else ["teams_cloud"]
        if missing := [f"BIDE_{name.upper()}" for name in needed if not getattr(self, name)]:
            raise ValueError(f"the Teams bot also needs {', '.join(missing)}")
        return self


def teams_conf() -> TeamsSettings:
    return TeamsSettings.get()


def has_bot() -> bool:
    return teams_conf().teams_app_id is not None


def require_bot() -> None:
    if not has_bot():
        raise NoBot(
            "No Teams bot is set up. Register one, then set BIDE_TEAMS_APP_ID: see docs/how-to/teams.md."
        )
