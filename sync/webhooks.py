"""Push webhooks from GitHub and GitLab. A push only triggers a sync, which asks the remote itself."""

import hashlib
import hmac
import json
from urllib.parse import parse_qs
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from recovery.api.problems import problem
from recovery.base.conf import public_url
from recovery.errors import BideError, NotFound
from sync.models import Repository
from sync.repositories import pushed

MAX_BYTES = 25 * 1024 * 1024  # GitHub's own limit


def webhook_url(repository: Repository) -> str:
    return public_url(reverse("bide-push", args=[repository.id]))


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
        event = request.headers.get("X-GitHub-Event") or request.headers.get("X-Gitlab-Event")
        outcome = pushed(id, *_read(body)) if event in ("push", "Push Hook") else "ignored"
    except BideError as error:
        return problem(error.status, error.code, str(error))
    return JsonResponse({"outcome": outcome}, status=202)


def _is_signed(request: HttpRequest, body: bytes, secret: str) -> bool:
    headers = request.headers
    if signature := headers.get("X-Hub-Signature-256"):
        expected = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        return hmac.compare_digest(signature.encode(), f"sha256={expected}".encode())
    if hmac.compare_digest(headers.get("X-Gitlab-Token", "").encode(), secret.encode()):
        return True
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        Webhook(secret).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError, RuntimeError):
        return False
    return True


def _read(body: bytes) -> tuple[str, str]:
    """The ref and its new revision. GitHub sends a form unless it is told otherwise."""
    try:
        push = json.loads(parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body)
        return str(push["ref"]), str(push.get("after"))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BideError("The body is not a push event: it must be JSON with a `ref`.") from None
