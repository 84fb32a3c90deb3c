"""Django's error handlers, changed to answer 503 while the database cannot serve. They never query it."""

import sys

from django.contrib.sessions.exceptions import SessionInterrupted
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import translation
from django.views import defaults

from humantasks.languages import ENGLISH, offered
from recovery.api.problems import problem_for
from recovery.observability.outages import Unavailable, outage_behind


def server_error(request: HttpRequest) -> HttpResponse:
    return current_outage(request) or defaults.server_error(request)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return unsaved_session(request, exception) or defaults.bad_request(request, exception)


def current_outage(request: HttpRequest) -> HttpResponse | None:
    """The 503 for the error that is being handled, if an outage caused it."""
    outage = outage_behind(sys.exception())
    return _unavailable(request, outage) if outage else None


def unsaved_session(request: HttpRequest, exception: Exception) -> HttpResponse | None:
    """Django takes any session that it cannot save for one that was deleted, and blames the request."""
    unsaved = exception.__context__ if isinstance(exception, SessionInterrupted) else None
    outage = outage_behind(unsaved.__context__) if unsaved else None
    return _unavailable(request, outage) if outage else None


def browser_language(request: HttpRequest) -> translation.override:
    """Activate the browser's language, since the one that the reader chose is in the database."""
    wanted = translation.get_language_from_request(request)
    return translation.override(wanted if wanted in offered() else ENGLISH)


def _unavailable(request: HttpRequest, outage: Unavailable) -> HttpResponse:
    if "text/html" not in request.headers.get("Accept", ""):
        return problem_for(outage)
    with browser_language(request):
        reason = str(outage) if translation.get_language() == ENGLISH else ""
        context = {"reason": reason, "sent_a_form": request.method == "POST"}
        page = render_to_string("bide/inbox/unavailable.html", context)
    return HttpResponse(page, status=outage.status, headers={"Retry-After": outage.extra["retry_after"]})
