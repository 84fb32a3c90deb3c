"""The HTTP calls to Teams. Each is made once, under its caller's claim, and ends in a `CallResult`."""

import json
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django.utils import timezone
from urllib3.util import parse_url

from recovery.base.call_limits import limited
from recovery.base.http import session_for
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import Conversation
from recovery.transfers.teams import responses
from recovery.transfers.teams.responses import CallResult, CallStatus

_UNLISTED = CallResult(CallStatus.REFUSED, "Its address is not HTTPS on one of BIDE_TEAMS_UPLOAD_HOSTS.")


def is_listed(url: str, hosts: list[str]) -> bool:
    """Whether a URL is HTTPS on one of `hosts`: `host`, `host:port` or `*.domain`. No port means 443."""
    try:
        parts = parse_url(url)  # the parser that will make the connection
    except ValueError:
        return False
    if parts.scheme != "https" or parts.auth is not None or not parts.host:
        return False
    address = f"{parts.host}:{parts.port or 443}"
    entries = (entry.lower() if ":" in entry else f"{entry.lower()}:443" for entry in hosts)
    return any(address.endswith(entry[1:]) if entry[:2] == "*." else address == entry for entry in entries)


def send_activity(
    conversation: Conversation, activity: dict[str, Any], claim_ends: datetime | None = None
) -> CallResult:
    return responses.of_activity(_as_bot("POST", conversation, "activities", claim_ends, activity))


def replace_activity(
    conversation: Conversation, activity_id: str, activity: dict[str, Any], claim_ends: datetime | None = None
) -> CallResult:
    """The id is known already, so any success confirms it."""
    path = f"activities/{quote(activity_id, safe=':')}"
    return replace(_as_bot("PUT", conversation, path, claim_ends, activity), activity_id=activity_id)


def read_member(conversation: Conversation) -> CallResult:
    return _as_bot("GET", conversation, f"members/{quote(conversation.member_id, safe=':')}", None)


def put_chunk(url: str, chunk: bytes, start: int, size: int, claim_ends: datetime | None) -> CallResult:
    """Upload one chunk. The URL is its own credential, so the bot's token is never sent with it."""
    if not is_listed(url, teams_conf().teams_upload_hosts):
        return _UNLISTED
    end = start + len(chunk)
    headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}", "Content-Type": "application/octet-stream"}
    return responses.of_chunk(call("PUT", url, claim_ends, data=chunk, headers=headers), end, size)


def read_upload(url: str, claim_ends: datetime | None) -> CallResult:
    """Ask an upload session which bytes it lacks."""
    return call("GET", url, claim_ends) if is_listed(url, teams_conf().teams_upload_hosts) else _UNLISTED


def _as_bot(
    method: str,
    conversation: Conversation,
    path: str,
    claim_ends: datetime | None,
    activity: dict[str, Any] | None = None,
) -> CallResult:
    chat = quote(conversation.chat_id, safe=":")
    url = f"{conversation.service_url.rstrip('/')}/v3/conversations/{chat}/{path}"
    if not is_listed(url, teams_conf().teams_service_hosts):
        return CallResult(CallStatus.REFUSED, "The chat's address is not on one of BIDE_TEAMS_SERVICE_HOSTS.")
    granted = _acquire_token()
    if "access_token" not in granted:
        code = responses.error_code(granted.get("error"))
        return CallResult(CallStatus.NOT_STARTED, f"The bot got no token{code}.")
    headers = {"Authorization": f"Bearer {granted['access_token']}"}
    body = None
    if activity:  # as UTF-8, since escapes would take a card in another script over Teams' limit on size
        body = json.dumps({"type": "message", **activity}, ensure_ascii=False).encode(
            errors="backslashreplace"
        )
        headers["Content-Type"] = "application/json; charset=utf-8"
    outcome = call(method, url, claim_ends, headers=headers, data=body)
    if outcome.status == 401:
        _application.cache_clear()  # or every later call would fail with the same token
    return outcome


def _acquire_token() -> dict[str, Any]:
    conf = teams_conf()
    authority = f"{conf.teams_login_url.rstrip('/')}/{conf.teams_tenant_id}"
    try:
        with limited(conf.teams_timeout.total_seconds()):  # MSAL may make several requests
            application = _application(
                str(conf.teams_app_id), conf.teams_app_secret.get_secret_value(), authority
            )
            return dict(application.acquire_token_for_client([conf.teams_scope]))
    except Exception as error:
        return {"error": type(error).__name__}


@lru_cache(maxsize=1)
def _application(app_id: str, secret: str, authority: str) -> Any:
    """The MSAL client, which caches each token until shortly before it expires."""
    from msal.application import ConfidentialClientApplication  # slow to import

    options: dict[str, Any] = {
        "authority": authority,
        "client_credential": secret,
        "http_client": session_for(authority, teams_conf().teams_timeout.total_seconds()),
        # Either kind of discovery would contact a host that the settings do not name.
        "instance_discovery": False,
        "azure_region": False,
    }
    application: Any = ConfidentialClientApplication
    return application(app_id, **options)


def call(
    method: str, url: str, claim_ends: datetime | None = None, most: int = 256 * 1024, **request: Any
) -> CallResult:
    """Make one request within BIDE_TEAMS_TIMEOUT, for a response of at most `most` bytes."""
    timeout = teams_conf().teams_timeout
    # Past its claim an operator may retry on purpose, so a call that might outlast it is not begun.
    if claim_ends and timezone.now() + timeout > claim_ends:
        return CallResult(CallStatus.NOT_STARTED, "Too little of its claim was left to begin the call.")
    try:
        with session_for(url, timeout.total_seconds(), most) as session:
            response = session.request(method, url, **request)
        retry_after = response.headers.get("Retry-After", "")
        return responses.of_response(response.status_code, response.content, retry_after)
    except Exception as error:
        return responses.of_error(error)
