"""Whether a request to the bot's endpoint came from Teams."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from django.utils import timezone

from recovery.errors import BideError, Forbidden
from recovery.transfers.conf import teams_conf
from recovery.transfers.teams import client
from recovery.transfers.teams.activities import Activity

_SKEW = timedelta(minutes=5)
_NEVER = datetime.min.replace(tzinfo=UTC)


class NoKeys(BideError):
    status = 503
    code = "no_signing_keys"


@dataclass
class _SigningKeys:
    """Teams's public keys. Read daily, and at most hourly for an unknown id, which anyone can send."""

    url: str
    by_id: dict[str, dict[str, Any]] = field(default_factory=dict)
    read_at: datetime = _NEVER
    tried_at: datetime = _NEVER
    reading: threading.Lock = field(default_factory=threading.Lock)

    def find(self, key_id: str) -> dict[str, Any] | None:
        known = key_id in self.by_id
        # A request whose key is known does not queue behind another's refresh.
        if self.reading.acquire(blocking=not known):
            try:
                now = timezone.now()
                stale = now - self.read_at > timedelta(hours=24 if known else 1)
                if stale and now - self.tried_at > timedelta(seconds=10):
                    self._read()
            finally:
                self.reading.release()
        if not self.by_id:
            raise NoKeys("The signing keys at BIDE_TEAMS_OPENID_URL could not be read.")
        return self.by_id.get(key_id)

    def _read(self) -> None:
        address = client.call("GET", self.url).body.get("jwks_uri")
        secure = isinstance(address, str) and address.startswith("https://")
        keys = client.call("GET", str(address), most=8 * 1024**2).body.get("keys") if secure else None
        self.tried_at = timezone.now()
        if isinstance(keys, list) and keys:
            self.by_id = {str(key.get("kid")): key for key in keys if isinstance(key, dict)}
            self.read_at = self.tried_at


_keys = cache(_SigningKeys)


@dataclass(frozen=True)
class Signature:
    service_url: str
    endorsements: list[str]

    def check(self, activity: Activity) -> None:
        conf = teams_conf()
        if self.service_url.rstrip("/") != activity.service_url.rstrip("/"):
            raise Forbidden("The token is for another serviceUrl.")
        if activity.channel_id != "msteams" or activity.channel_id not in (self.endorsements or ["msteams"]):
            raise Forbidden("The activity is not from Teams, or its key is not endorsed for Teams.")
        if activity.tenant != str(conf.teams_tenant_id):
            raise Forbidden("The activity is from another tenant than BIDE_TEAMS_TENANT_ID.")
        if not client.is_listed(activity.service_url, conf.teams_service_hosts):
            raise Forbidden("The serviceUrl is not on one of BIDE_TEAMS_SERVICE_HOSTS.")


def read_signature(authorization: str) -> Signature:
    """Verify the bearer token alone, so that an unauthenticated body is never parsed."""
    import jwt  # only a project that uses Teams needs it

    conf = teams_conf()
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Forbidden("There is no bearer token.")
    try:
        key = _keys(conf.teams_openid_url).find(str(jwt.get_unverified_header(token).get("kid")))
        if key is None:
            raise Forbidden("The token's key is not listed.")
        claims = jwt.decode(
            token,
            jwt.PyJWK(key, "RS256"),
            algorithms=["RS256"],
            audience=str(conf.teams_app_id),
            issuer=conf.teams_issuer,
            leeway=_SKEW,
            options={"require": ["exp", "iss", "aud", "serviceurl"]},
        )
    except (jwt.PyJWTError, RecursionError) as error:
        raise Forbidden(f"The token is not valid ({type(error).__name__}).") from None
    return Signature(str(claims["serviceurl"]), list(key.get("endorsements") or []))
