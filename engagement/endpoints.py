"""Webhook endpoints and their secrets."""

from datetime import timedelta
from urllib.parse import urlsplit
from uuid import UUID

from django.utils import timezone

from engagement.models import Endpoint, new_secret
from recovery.base.transactions import transition
from recovery.errors import Invalid
from recovery.values import checked_text

CALLBACKS = "callbacks"
OVERLAP = timedelta(days=1)


def checked_url(text: str, field: str) -> str:
    from requests import Request

    url = checked_text(text, field, 2000).strip()
    try:
        # requests makes the host ASCII, by IDNA 2008. The codec then only refuses an empty or long label.
        host, parts = urlsplit(Request("POST", url).prepare().url or "").hostname, urlsplit(url)
        usable = parts.scheme in ("http", "https") and (host or "").encode("idna") and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        raise Invalid(field, "it must be a URL such as https://example.com/hooks")
    return url


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def callbacks(workspace: str) -> Endpoint:
    """The endpoint with no URL, whose secret signs the workspace's webhooks to one-off URLs."""
    return Endpoint.objects.get_or_create(workspace_id=workspace, name=CALLBACKS)[0]


@transition
def rotate_secret(endpoint_id: UUID, overlap: timedelta = OVERLAP) -> None:
    """Replace the secret. Both sign until the overlap ends, so the receiver has time to switch."""
    endpoint = Endpoint.objects.select_for_update().get(id=endpoint_id)
    endpoint.old_secret, endpoint.secret = endpoint.secret, new_secret()
    endpoint.old_secret_until = timezone.now() + overlap
    endpoint.save()
