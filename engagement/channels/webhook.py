"""Standard Webhooks, to a named endpoint or to a URL given for one message."""

import json
from datetime import datetime

import requests
from django.utils import timezone
from standardwebhooks import Webhook

from engagement.channels import Channel, NotSent, Refused, Result, Sent, register
from engagement.channels.http import judge_failure
from engagement.conf import conf
from engagement.endpoints import callbacks, checked_url, host_of
from engagement.models import Endpoint, Message
from recovery.base.http import parse_retry_after, session_for
from recovery.encryption import decrypt, encrypt
from recovery.errors import Invalid

_SEALED = "sealed://"


def signed_headers(secrets: list[str], id: str, at: datetime, body: str) -> dict[str, str]:
    return {
        "Content-Type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": " ".join(Webhook(secret).sign(id, at, body) for secret in secrets),
    }


def _is_url(recipient: str) -> bool:
    return "://" in recipient


def _unsealed(url: str) -> str:
    """Decrypt a stored URL. Earlier releases stored it unencrypted."""
    return decrypt(url.rpartition("/")[2]) if url.startswith(_SEALED) else url


@register
class WebhookChannel(Channel):
    name = "webhook"
    label = "Webhook"

    def recipient(self, text: str, workspace: str) -> str:
        if _is_url(text):
            return checked_url(text, "to")
        if not Endpoint.objects.filter(workspace_id=workspace, name=text).exclude(url="").exists():
            raise Invalid("to", "no webhook endpoint has this name: add it in the admin")
        return text

    def sealed(self, recipient: str) -> str:
        """Encrypt a one-off URL, which may hold a token. The host stays readable: masking needs no key."""
        return f"{_SEALED}{host_of(recipient)}/{encrypt(recipient)}" if _is_url(recipient) else recipient

    def server(self, recipient: str, workspace: str) -> str:
        if _is_url(recipient):
            return host_of(recipient)
        return host_of(
            Endpoint.objects.values_list("url", flat=True).get(workspace=workspace, name=recipient)
        )

    def mask(self, recipient: str) -> str:
        return f"{host_of(recipient)}/***" if _is_url(recipient) else recipient

    def can_repeat(self, message: Message) -> bool:
        return True  # webhook-id is the same on every attempt

    def send(self, message: Message) -> Result:
        one_off = _is_url(message.recipient)
        named = Endpoint.objects.filter(workspace_id=message.workspace_id, name=message.recipient)
        endpoint = callbacks(message.workspace_id) if one_off else named.first()
        if endpoint is None or not endpoint.enabled:
            return Refused("Its endpoint has been switched off or deleted.")
        url, body = _unsealed(message.recipient) if one_off else endpoint.url, _body(message)
        headers = signed_headers(endpoint.secrets, f"msg_{message.id.hex}", timezone.now(), body)
        try:
            # The body is never read, so an endless one costs nothing.
            with session_for(url, conf().send_timeout.total_seconds(), most_bytes=0) as session:
                response = session.post(url, body.encode(), headers=headers)
        except requests.RequestException as error:
            return judge_failure(error)
        status = response.status_code
        if 200 <= status < 300:
            return Sent({"status": status})
        if status == 410:
            named.update(enabled=False)
            return Refused("The receiver answered 410 Gone.")
        return NotSent(
            f"The receiver answered {status}.", parse_retry_after(response.headers.get("Retry-After"))
        )


def _body(message: Message) -> str:
    content = message.content
    plain = {
        "type": "notification",
        "timestamp": message.created_at.isoformat(),
        "data": {"subject": content.subject, "body": content.body},
    }
    return json.dumps(plain if content.payload is None else content.payload, separators=(",", ":"))
