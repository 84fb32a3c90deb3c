"""The pages outside the admin: unsubscribing, a long message, providers' reports, and the mailbox."""

from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import resolve
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from engagement import mailbox
from engagement.channels.providers import missing_package
from engagement.message_links import find_message
from engagement.models import Message, Reason, Suppression
from engagement.suppressions import store
from engagement.suppressions.bounces import apply_report
from engagement.unsubscribe_links import read_token, with_footer
from recovery.api.problems import problem
from recovery.errors import NotFound


@csrf_exempt  # mail providers post here with no cookie, and the token is the proof
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def unsubscribe(request: HttpRequest, token: str) -> HttpResponse:
    """The unsubscribe page. Only POST changes anything, since mail scanners follow links."""
    page = "bide/engagement/unsubscribe.html"
    try:
        workspace, address_hash, mask = read_token(token)
    except NotFound as error:
        return render(request, page, {"error": error}, status=404)
    if request.method == "POST":
        row = Suppression(address_hash=address_hash, mask=mask, reason=Reason.UNSUBSCRIBE, source="link")
        store.add(workspace, [row])
    return render(request, page, {"mask": mask, "done": request.method == "POST"})


@never_cache
@require_safe
def read_message(request: HttpRequest, token: str) -> HttpResponse:
    page = "bide/engagement/message.html"
    try:
        return render(request, page, {"content": find_message(token).content})
    except NotFound as error:
        return render(request, page, {"error": error}, status=404)


@csrf_exempt
@require_http_methods(["GET", "HEAD", "POST"])
def provider_report(request: HttpRequest, provider: str) -> HttpResponse:
    from anymail.exceptions import AnymailConfigurationError, AnymailError, AnymailWebhookValidationFailure
    from anymail.utils import get_anymail_setting

    # Anymail would only warn, and let anybody suppress any address.
    if not get_anymail_setting("webhook_secret", default=None):  # type: ignore[no-untyped-call]
        return problem(403, "forbidden", "Set BIDE_EMAIL_WEBHOOK_SECRET before taking a provider's reports.")
    found = resolve(f"/{provider}/{'' if provider == 'mandrill' else 'tracking/'}", "anymail.urls")
    if request.method != "POST":  # Mandrill checks the address with HEAD, and Unisender Go with GET
        return HttpResponse()
    try:
        view = found.func.view_class()  # type: ignore[attr-defined]
        view.run_validators(request)
        for event in view.parse_events(request):
            apply_report(view.esp_name, event)
    except AnymailConfigurationError as error:
        usual = f"This is not {provider}'s report, or its signing key is not in EMAIL_URL."
        return problem(403, "forbidden", missing_package(error) or usual)
    except AnymailWebhookValidationFailure:
        refusal = problem(401, "unauthorized", "Send the webhook secret as basic authentication.")
        refusal["WWW-Authenticate"] = 'Basic realm="Bide"'
        return refusal
    except (AnymailError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return problem(400, "bad_request", f"This is not a report from {provider}.")
    return HttpResponse()


@never_cache
@require_safe
@login_required
def read_mailbox(request: HttpRequest) -> HttpResponse:
    """Show the mail kept without a mail server. It includes secret links, so it is for superusers."""
    if not mailbox.in_use():
        raise Http404
    if not getattr(request.user, "is_superuser", False):
        raise PermissionDenied
    kept = Message.objects.filter(channel="email", receipt=mailbox.RECEIPT).order_by("-id")
    page = Paginator(kept, 20).get_page(request.GET.get("page"))
    mails = [(message, with_footer(message)) for message in page]
    return render(request, "bide/engagement/mailbox.html", {"page": page, "mails": mails})
