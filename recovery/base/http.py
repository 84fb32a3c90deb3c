"""Requests to addresses that users supply. Private ranges are refused unless BIDE_ALLOW_HOSTS lists them."""

from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime

import requests
from django.utils import timezone
from requests_hardened.client import HTTPSession
from requests_hardened.config import Config
from requests_hardened.ip_filter import InvalidIPAddress
from urllib3.util import parse_url

from recovery.base.conf import conf
from recovery.base.domains import unicode_domain

PrivateAddress = InvalidIPAddress  # raised before anything is sent
_LONGEST_SECONDS = 10**9  # Retry caps it. This only keeps it within a timedelta.


def is_allowed(host: str, port: int | None = None) -> bool:
    host = unicode_domain(host.lower())
    entries = (entry.lower().partition(":") for entry in conf().allow_hosts)
    allowed = {unicode_domain(name) + colon + rest for name, colon, rest in entries}
    return bool({host, f"{host}:{port}"} & allowed)


def session_for(url: str, timeout: float) -> requests.Session:
    """A session for this URL's host. It follows no redirect, and connects to the address that it checked."""
    parts = parse_url(url)  # the parser that will make the connection
    port = parts.port or (443 if parts.scheme == "https" else 80)
    config = Config(
        ip_filter_enable=not is_allowed(parts.host or "", port),
        ip_filter_allow_loopback_ips=False,
        never_redirect=True,
        default_timeout=(min(timeout, 10), timeout),
        user_agent_override="Bide",
    )
    return HTTPSession(config)


def parse_retry_after(header: str | None) -> timedelta:
    """Parse a Retry-After header, in seconds or as a date. Anything else is zero."""
    text = (header or "").strip()
    try:
        if text.replace(".", "", 1).isdecimal():
            return timedelta(seconds=min(float(text), _LONGEST_SECONDS))
        moment = parsedate_to_datetime(text)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC) - timezone.now(), timedelta(0))
    except (ValueError, OverflowError):
        return timedelta(0)
