"""EMAIL_URL, as Django's mail settings."""

import json
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import dj_email_url
from django.core.exceptions import ImproperlyConfigured
from pydantic import Field

from engagement import mailbox
from recovery.base.conf import Names, Settings
from recovery.base.domains import ascii_domain

_HELP = (
    "EMAIL_URL must look like smtp://host:25, submission://user:password@host:587, "
    "smtps://user:password@host:465 or anymail://postmark?server_token=TOKEN."
)
_BOTO_OPTIONS = ("region_name", "endpoint_url", "aws_access_key_id", "aws_secret_access_key")


class MailSettings(Settings):
    email_from: str = ""
    email_webhook_secret: Names = Field([], repr=False)


def mail_settings(url: str, host: str) -> dict[str, Any]:
    given = MailSettings.read()
    found: dict[str, Any] = {
        "DEFAULT_FROM_EMAIL": f"Bide <bide@{host if host[-1].isalpha() else 'localhost'}>"
    }
    try:
        found |= _backend(url.strip()) if url.strip() else {"EMAIL_BACKEND": mailbox.BACKEND}
    except ValueError:
        raise ImproperlyConfigured(_HELP) from None
    if given.email_from:
        found["DEFAULT_FROM_EMAIL"] = given.email_from
    if given.email_webhook_secret:
        found.setdefault("ANYMAIL", {})["WEBHOOK_SECRET"] = given.email_webhook_secret
    return found


def _backend(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    if parts.scheme == "anymail" and parts.hostname:
        provider = parts.hostname.replace("-", "_")
        options = _provider_options(provider, parts.query)
        return {"EMAIL_BACKEND": f"anymail.backends.{provider}.EmailBackend", "ANYMAIL": options}
    if parts.scheme == "smtps":  # TLS from the first byte, where the library would use STARTTLS
        secure = parts._replace(scheme="smtp", query=f"{parts.query}&ssl=true")
        return _backend(secure.geturl()) | {"EMAIL_PORT": parts.port or 465}
    if parts.scheme not in dj_email_url.SCHEMES:
        raise ValueError
    found = dict(dj_email_url.parse(url))  # type: ignore[no-untyped-call]
    return found | {"EMAIL_HOST": found["EMAIL_HOST"] and ascii_domain(found["EMAIL_HOST"])}


def _provider_options(provider: str, query: str) -> dict[str, Any]:
    options = {name.lower(): _option(name.lower(), text) for name, text in parse_qsl(query)}
    if provider == "amazon_ses":
        boto = {name: options.pop(name) for name in _BOTO_OPTIONS if name in options}
        options["client_params"] = options.get("client_params", {}) | boto
    return {f"{provider}_{name}".upper(): value for name, value in options.items()}


def _option(name: str, text: str) -> Any:
    if name.endswith(("_params", "_defaults")):
        if not isinstance(value := json.loads(text), dict):
            raise ValueError
        return value
    if name.endswith(("key", "secret", "token")):
        return text.replace(" ", "+")  # base64, pasted as it is
    return {"true": True, "false": False}.get(text.lower(), text)
