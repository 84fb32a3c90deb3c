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
    outage = outage_behind(sys.exception())
    return _unavailable(request, outage) if outage else defaults.server_error(request)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django takes any session that it cannot save for one that was deleted, and blames the request."""
    unsaved = exception.__context__ if isinstance(exception, SessionInterrupted) else None
    outage = outage_behind(unsaved.__context__) if unsaved else None
    return _unavailable(request, outage) if outage else defaults.bad_request(request, exception)


def _unavailable(request: HttpRequest, outage: Unavailable) -> HttpResponse:
    if "text/html" not in request.headers.get("Accept", ""):
        return problem_for(outage)
    wanted = translation.get_language_from_request(request)  # the one that they chose is in the database
    language = wanted if wanted in offered() else ENGLISH
    context = {"reason": str(outage) if language == ENGLISH else "", "sent_a_form": request.method == "POST"}
    with translation.override(language):
        page = render_to_string("bide/inbox/unavailable.html", context)
    return HttpResponse(page, status=outage.status, headers={"Retry-After": outage.extra["retry_after"]})
