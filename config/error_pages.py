"""The service's error pages. They make no query, since the database may be what has failed."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.encoding import iri_to_uri
from django.utils.http import escape_leading_slashes
from django.utils.translation import gettext_lazy as _

from humantasks.pages import outage

_TEXTS = {
    400: (_("That request cannot be read"), _("It is too large or malformed, or its address is not Bide's.")),
    403: (
        _("You may not do that"),
        _("Your role does not allow it. Ask an admin of the workspace, or a superuser."),
    ),
    404: (_("There is no such page"), _("It may have been deleted, or be one that you may not see.")),
    500: (
        _("Something went wrong"),
        _("The fault is in Bide's log. If you sent a form, check whether it took effect."),
    ),
}
_EXPIRED = (_("Nothing was saved"), _("That page was opened before you signed in, or by somebody else."))


def _page(request: HttpRequest, status: int, texts: tuple[object, object] | None = None) -> HttpResponse:
    heading, reason = texts or _TEXTS[status]
    here = escape_leading_slashes(iri_to_uri(request.get_full_path()))
    context = {
        "heading": heading,
        "reason": reason,
        "in_admin": request.path.startswith(reverse("admin:index")),
        "again": here if texts or status == 500 else "",
    }
    with outage.browser_language(request):
        return HttpResponse(render_to_string("bide/error.html", context), status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return outage.unsaved_session(request, exception) or _page(request, 400)


def permission_denied(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(request, 403)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _page(request, 403, _EXPIRED)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(request, 404)


def server_error(request: HttpRequest) -> HttpResponse:
    return outage.current_outage(request) or _page(request, 500)
