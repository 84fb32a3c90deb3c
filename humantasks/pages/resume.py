"""The views behind resume links. The secret is the only credential, so no CSRF token is needed."""

import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from humantasks.access.links import find_link, link_holder
from humantasks.callbacks import call_back
from humantasks.forms.uploads import Uploader
from humantasks.models import Task
from humantasks.pages.answer_form import AnswerForm, browser_time_zone
from recovery.api.problems import problem
from recovery.errors import BideError, Invalid, TooLarge

View = Callable[..., HttpResponse]


def _secret_in_path(view: View) -> View:
    """Keep a view's URL private. Its GET and HEAD must change nothing: mail scanners follow links."""

    @wraps(view)
    def guarded(request: HttpRequest, secret: str) -> HttpResponse:
        response = view(request, secret)
        response["Referrer-Policy"] = "no-referrer"
        response["X-Robots-Tag"] = "noindex, nofollow"
        return response

    return csrf_exempt(never_cache(require_http_methods(["GET", "HEAD", "POST"])(guarded)))


@_secret_in_path
def answer(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        link = find_link(secret)
        task = Task.objects.get(id=str(link.task_id))
        person = link_holder(link, task)
    except BideError as error:
        return render(request, "bide/inbox/link.html", {"problem": str(error)}, status=error.status)
    form, data, status = AnswerForm(task, link=secret), request.POST, 200
    if request.method == "POST":
        form.take(request, Uploader(link=f"{task.id} {person.key}"))
        if "add" not in data and "remove" not in data:
            with browser_time_zone(request):
                status = form.submit(data, partial(link_holder, link), "a link")
            task.refresh_from_db()
    # An outsider sees their own answer, and not what colleagues wrote to each other.
    votes = [one for one in form.votes() if one["vote"].person == person.key]
    context = {"task": task, "address": person.name, "votes": votes, "notice": form.notice, **form.context()}
    return render(request, "bide/inbox/link.html", context, status=status)


@_secret_in_path
def callback(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        link = find_link(secret, callback=True)
        if request.method != "POST":
            return JsonResponse({"detail": "POST to this address to call the run back."})
        accepted = call_back(link, _payload(request))
    except BideError as error:
        return problem(error.status, error.code, str(error), **error.extra)
    return JsonResponse({"duplicate": accepted.duplicate})


def _payload(request: HttpRequest) -> Any:
    kind = request.content_type or ""
    try:
        # `curl -d` labels JSON as a form.
        is_json = kind.endswith("json") or (kind.endswith("urlencoded") and request.body[:1] in (b"{", b"["))
        if not is_json and kind in ("application/x-www-form-urlencoded", "multipart/form-data"):
            if request.FILES:
                raise Invalid("body", "a callback takes no files: send a link to each instead")
            return {name: given[0] if len(given) == 1 else given for name, given in request.POST.lists()}
        if not request.body:
            return None
        return json.loads(request.body) if is_json else request.body.decode(request.encoding or "utf-8")
    except RequestDataTooBig:
        raise TooLarge("body", "it is too large: a payload can be at most 1 MiB") from None
    except Invalid:
        raise
    except (ValueError, LookupError, RecursionError):
        raise Invalid("body", f"it cannot be read as {kind or 'text'}") from None
