"""Signing in and out. A form that has gone stale gets a message, never Django's CSRF page."""

from django.contrib import messages
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt

from humantasks.access.kept_input import fails_csrf_check

_sign_in = LoginView.as_view(template_name="bide/inbox/login.html", next_page="inbox:list")
_sign_out = LogoutView.as_view(next_page="inbox:login")


@csrf_exempt  # checked here
def sign_in(request: HttpRequest) -> HttpResponseBase:
    if fails_csrf_check(request):
        messages.warning(request, _("That page was out of date. Sign in again."))
        return redirect(request.get_full_path())
    return _sign_in(request)


@csrf_exempt  # checked here
def sign_out(request: HttpRequest) -> HttpResponseBase:
    if not fails_csrf_check(request):
        return _sign_out(request)
    if request.user.is_authenticated:
        messages.warning(request, _("That page was out of date, so you are still signed in."))
    return redirect("inbox:list")
