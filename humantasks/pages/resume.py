"""The views behind resume links. The secret is the only credential, so no CSRF token is needed."""

import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from humantasks.access.links import find_link, link_holder
from humantasks.access.permissions import Person
from humantasks.callbacks import call_back
from humantasks.forms.uploads import Uploader
from humantasks.models import ResumeLink, Task
from humantasks.pages.answer_form import AnswerForm, browser_time_zone
from humantasks.pages.files import serve_file
from humantasks.tasks import attachments
from recovery.api.problems import problem
from recovery.errors import BideError, Invalid, TooLarge

View = Callable[..., HttpResponse]
Response = TypeVar("Response", bound=HttpResponseBase)


def _private(response: Response) -> Response:
    """Keep the secret in a page's URL from other sites and from search engines."""
    response["Referrer-Policy"], response["X-Robots-Tag"] = "no-referrer", "noindex, nofollow"
    return response


def _secret_in_path(view: View) -> View:
    """Keep a view's URL private. Its GET and HEAD must change nothing: mail scanners follow links."""

    @wraps(view)
    def guarded(request: HttpRequest, secret: str) -> HttpResponse:
        return _private(view(request, secret))

    return csrf_exempt(never_cache(require_http_methods(["GET", "HEAD", "POST"])(guarded)))


def _opened(secret: str) -> tuple[ResumeLink, Task, Person]:
    link = find_link(secret)
    task = Task.objects.get(id=str(link.task_id))
    return link, task, link_holder(link, task)


def _refused(request: HttpRequest, error: BideError) -> HttpResponse:
    return render(request, "bide/inbox/link.html", {"problem": str(error)}, status=error.status)


@_secret_in_path
def answer(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        link, task, person = _opened(secret)
    except BideError as error:
        return _refused(request, error)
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


@require_safe
def file(request: HttpRequest, secret: str, file_id: str) -> HttpResponseBase:
    """An outsider gets what the task shows and what they sent, and not their colleagues' uploads."""
    try:
        _link, task, person = _opened(secret)
    except BideError as error:
        return _private(_refused(request, error))
    answers = task.wait.votes.filter(person=person.key).values_list("answer", flat=True)
    own = [one for saved in answers for one in attachments.files_in(saved)]
    return _private(serve_file(request, task, [*attachments.shown_files(task), *own], file_id))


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
