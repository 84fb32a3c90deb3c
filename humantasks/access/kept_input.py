"""Keeping what was typed for the next page, above all when a form was sent after its sender signed out.

Each form carries a signed stamp of who it was drawn for. Only that person gets the input back, and only
as input: nothing is done until they press the button again.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core import signing
from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import CsrfViewMiddleware
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from recovery.encryption import WrongKey, decrypt, encrypt

View = Callable[..., HttpResponse]

_KEPT = "bide_kept_input"
_MOST_PAGES = 10
_SIGNER_SALT = "bide.inbox.stamp"


def stamp(request: HttpRequest, page: str) -> str:
    """For a hidden input named `stamp`. `page` is the path at which the input is taken back."""
    return signing.dumps([str(request.user.pk), page], salt=_SIGNER_SALT)


def _stamped_for(request: HttpRequest, page: str) -> str | None:
    with suppress(signing.BadSignature):
        owner, stamped_page = signing.loads(request.POST.get("stamp", ""), salt=_SIGNER_SALT)
        return str(owner) if stamped_page == page else None
    return None


def was_shown(request: HttpRequest) -> bool:
    """Whether the posted form is one that this page drew for this user."""
    return _stamped_for(request, request.path) == str(request.user.pk)


def keep(request: HttpRequest, page: str, owner: object, data: QueryDict, interrupted: bool = False) -> None:
    """Encrypted, since a form may hold a secret."""
    others = [entry for entry in request.session.get(_KEPT, []) if entry["page"] != page]
    entry = {"page": page, "owner": str(owner), "data": encrypt(data.urlencode()), "interrupted": interrupted}
    request.session[_KEPT] = [*others, entry][-_MOST_PAGES:]


def take(request: HttpRequest) -> QueryDict | None:
    """What was kept for this page and this user, once. Anything of somebody else's is dropped."""
    if not (kept := request.session.get(_KEPT)):
        return None
    own = [entry for entry in kept if entry["owner"] == str(request.user.pk)]
    request.session[_KEPT] = [entry for entry in own if entry["page"] != request.path]
    for entry in own:
        if entry["page"] == request.path:
            with suppress(WrongKey):
                data = QueryDict(decrypt(entry["data"]), mutable=True)
                if entry["interrupted"]:
                    messages.warning(request, _interrupted())
                return data
    return None


def _interrupted() -> str:
    return _(
        "Nothing was decided, because you had been signed out. What you typed has been kept. "
        "Check it, and press the button again."
    )


def signed_in(page_name: str = "") -> Callable[[View], View]:
    """In place of `login_required` and the CSRF middleware, which would both drop a posted form.

    `page_name` is the route whose page takes the input back, if that is not the view's own.
    """

    def decorate(view: View) -> View:
        @csrf_exempt  # checked below
        @never_cache
        @wraps(view)
        def checked(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            page = reverse(page_name) if page_name else request.path
            return _refusal(request, page) or view(request, *args, **kwargs)

        return checked

    return decorate


def fails_csrf_check(request: HttpRequest) -> bool:
    def no_view(request: HttpRequest) -> HttpResponse:
        return HttpResponse()

    return CsrfViewMiddleware(no_view).process_view(request, no_view, (), {}) is not None


def _refusal(request: HttpRequest, page: str) -> HttpResponse | None:
    user, back = request.user, f"{page}?{request.GET.urlencode()}".rstrip("?")
    owner = _stamped_for(request, page)
    if not user.is_authenticated:
        if request.method == "POST":
            messages.warning(request, _("Nothing was decided, because you are signed out. Sign in to go on."))
        if owner:
            keep(request, page, owner, request.POST, interrupted=True)
        return redirect_to_login(back, reverse("inbox:login"))
    if owner in (None, str(user.pk)) and not fails_csrf_check(request):
        return None
    if owner == str(user.pk):  # they have signed in again, which gave them a new CSRF token
        keep(request, page, owner, request.POST, interrupted=True)
        return redirect(back)
    context = {
        "heading": _("Nothing was decided"),
        "reason": _("That page was opened before you signed in, or by somebody else."),
        "again": back,
    }
    return render(request, "bide/inbox/refused.html", context, status=403)
