"""A form that is sent twice is done once. The second is sent where the first led, and told what it was."""

import json
from collections.abc import Callable
from contextlib import suppress
from secrets import token_urlsafe
from typing import Any

from django.contrib import messages
from django.contrib.messages.storage.cookie import MessageDecoder, MessageEncoder
from django.core.exceptions import PermissionDenied
from django.db import Error
from django.http import Http404, HttpRequest, HttpResponseRedirect
from django.utils.crypto import salted_hmac

from recovery.deadlines import form_submissions
from recovery.deadlines.pubsub import publish, wait_until
from recovery.models import FormSubmission

TOKEN = "_once"
WAIT_SECONDS = 30  # for the first of two to finish

_REPEATED = "This form was sent twice. The second time did nothing."
_UNKNOWN = (
    "This form was sent before, and that has not finished, or has failed. It was not done again. "
    "Check whether it took effect before you fill it in anew."
)


def hidden_fields() -> dict[str, str]:
    return {TOKEN: token_urlsafe(16)}


def _digest(request: HttpRequest) -> str:
    """A page that is filled in differently is another submission. A password may be in it, hence the key."""
    files = [(name, one.name, one.size) for name, sent in request.FILES.lists() for one in sent]
    sent = [request.user.pk, request.get_full_path(), sorted(request.POST.lists()), files]
    return salted_hmac(__name__, json.dumps(sent, default=str), algorithm="sha256").hexdigest()


def once(request: HttpRequest, answer: Callable[[], Any]) -> Any:
    """Answer a POST, unless it was done before.

    It counts as done if it ends in a redirect, or in a page whose `bide_done` says where a repeat goes.
    """
    if not request.POST.get(TOKEN):
        return answer()
    digest = _digest(request)
    submission = FormSubmission.objects.filter(digest=digest)
    while not form_submissions.begin(digest):
        wait_until(lambda: not submission.filter(location="").exists(), digest, WAIT_SECONDS)
        if first := submission.first():
            return _repeat(request, first)
    try:
        response = answer()
    except (Http404, PermissionDenied):
        form_submissions.forget(digest)
        raise
    except Exception:
        with suppress(Error):
            submission.update(location=request.get_full_path())
        raise
    else:
        if location := getattr(response, "bide_done", None) or response.get("Location"):
            submission.update(location=location, messages=_pending_messages(request))
        else:
            form_submissions.forget(digest)
        return response
    finally:
        with suppress(Error):
            publish(digest)


def _pending_messages(request: HttpRequest) -> str:
    storage: Any = messages.get_messages(request)
    pending = list(storage)
    storage.used = False
    return json.dumps(pending, cls=MessageEncoder)


def _repeat(request: HttpRequest, first: FormSubmission) -> HttpResponseRedirect:
    # After a double click the browser has dropped the first answer, and its messages with it.
    for message in json.loads(first.messages or "[]", cls=MessageDecoder):
        messages.add_message(request, message.level, message.message)
    messages.warning(request, _REPEATED if first.messages else _UNKNOWN)
    return HttpResponseRedirect(first.location or request.get_full_path())
