"""HTTP sessions whose requests are limited in total time and in size.

At an address that a user gave, private ranges are refused unless BIDE_ALLOW_HOSTS lists them.
"""

from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime

import requests
from django.utils import timezone
from requests_hardened.client import HTTPSession
from requests_hardened.config import Config
from requests_hardened.ip_filter import InvalidIPAddress
from requests_hardened.ip_filter_adapter import IPFilterAdapter
from urllib3.util import parse_url

from recovery.base.conf import conf
from recovery.base.domains import unicode_domain
from recovery.base.http_adapter import LimitedAdapter

MOST_BYTES = 1024 * 1024
PrivateAddress = InvalidIPAddress  # raised before anything is sent
_LONGEST_SECONDS = 10**9  # Retry caps it. This only keeps it within a timedelta.


def is_allowed(host: str, port: int | None = None) -> bool:
    host = unicode_domain(host.lower())
    entries = (entry.lower().partition(":") for entry in conf().allow_hosts)
    allowed = {unicode_domain(name) + colon + rest for name, colon, rest in entries}
    return bool({host, f"{host}:{port}"} & allowed)


class _FilteredAdapter(LimitedAdapter, IPFilterAdapter):
    """Connects to the address that it checked."""


def _mount(
    session: requests.Session, prefix: str, adapter: LimitedAdapter, seconds: float, most: int
) -> None:
    adapter.seconds, adapter.most_bytes = seconds, most
    session.mount(prefix, adapter)


def limited_session(
    seconds: float, most_bytes: int = MOST_BYTES, session: requests.Session | None = None
) -> requests.Session:
    """A session for an address that the operator set, which may be private. A library's own can be given."""
    session = session or requests.Session()
    for prefix in ("http://", "https://"):
        _mount(session, prefix, LimitedAdapter(), seconds, most_bytes)
    return session


def session_for(url: str, timeout: float, most_bytes: int = MOST_BYTES) -> requests.Session:
    """A session for the host of a URL that a user gave. It follows no redirect."""
    parts = parse_url(url)  # the parser that will make the connection
    port = parts.port or (443 if parts.scheme == "https" else 80)
    config = Config(
        ip_filter_enable=False,  # its adapters would have no limits
        ip_filter_allow_loopback_ips=False,
        never_redirect=True,
        default_timeout=(timeout, timeout),
        user_agent_override="Bide",
    )
    session = HTTPSession(config)
    if is_allowed(parts.host or "", port):
        return limited_session(timeout, most_bytes, session)
    for prefix in ("http://", "https://"):
        _mount(session, prefix, _FilteredAdapter(is_https_proto=prefix == "https://"), timeout, most_bytes)
    return session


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
