"""Push webhooks from git hosts. A push only triggers a sync, which asks the remote itself."""

import hashlib
import hmac
import json
from urllib.parse import unquote_to_bytes
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from recovery.api.problems import problem
from recovery.base.links import public_url_of
from recovery.errors import BideError, NotFound
from sync.models import Repository
from sync.repositories import pushed

MAX_BYTES = 25 * 1024 * 1024  # GitHub's own limit
_HOSTS = ("Forgejo", "Gitea", "Gogs")
_SIGNATURES = {"X-Hub-Signature-256": "sha256=", **{f"X-{host}-Signature": "" for host in _HOSTS}}
_EVENTS = [f"X-{host}-Event" for host in ("GitHub", "Gitlab", *_HOSTS)]


def webhook_url(repository: Repository) -> str:
    return public_url_of(reverse("bide-push", args=[repository.id]))


@csrf_exempt
@require_POST
def receive_push(request: HttpRequest, id: UUID) -> HttpResponse:
    try:
        secret = Repository.objects.filter(id=id).values_list("webhook_secret", flat=True).first()
        if secret is None:
            raise NotFound("There is no such repository.")
        body = request.read(MAX_BYTES + 1)  # `request.body` has a lower limit
        if len(body) > MAX_BYTES:
            return problem(413, "too_large", "A push can be at most 25 MiB.")
        if not secret or not _is_signed(request, body, secret):
            return problem(
                401, "unauthorized", "The signature does not match the repository's webhook secret."
            )
        event = next(filter(None, map(request.headers.get, _EVENTS)), None)
        outcome = pushed(id, *_read(body)) if event in ("push", "Push Hook") else "ignored"
    except BideError as error:
        return problem(error.status, error.code, str(error))
    return JsonResponse({"outcome": outcome}, status=202)


def _is_signed(request: HttpRequest, body: bytes, secret: str) -> bool:
    headers = request.headers
    for header, prefix in _SIGNATURES.items():
        if signature := headers.get(header):
            # Of a form, GitHub signs the body. Gitea, Forgejo and Gogs sign the JSON inside it.
            digests = (hmac.new(secret.encode(), one, hashlib.sha256) for one in (body, _payload(body)))
            expected = (f"{prefix}{digest.hexdigest()}".encode() for digest in digests)
            return any(hmac.compare_digest(signature.encode(), one) for one in expected)
    if hmac.compare_digest(headers.get("X-Gitlab-Token", "").encode(), secret.encode()):
        return True
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        Webhook(secret).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError, RuntimeError):
        return False
    return True


def _payload(body: bytes) -> bytes:
    """The event's JSON, which is the body itself or a form's one field."""
    if not body.startswith(b"payload="):
        return body
    return unquote_to_bytes(body.removeprefix(b"payload=").partition(b"&")[0].replace(b"+", b" "))


def _read(body: bytes) -> tuple[str, str]:
    """The ref and its new revision."""
    try:
        push = json.loads(_payload(body))
        return str(push["ref"]), str(push.get("after"))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BideError("The body is not a push event: it must be JSON with a `ref`.") from None
