"""Single sign-on. django-allauth speaks OpenID Connect, and this decides who gets in."""

from collections.abc import Callable, Mapping
from typing import Any

import structlog
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.models import SocialAccount, SocialApp
from allauth.socialaccount.providers.openid_connect import views
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from requests import RequestException, Session

from config.auth import user_names
from config.auth.grants import OidcSettings
from recovery.base.call_limits import limited
from recovery.base.http import limited_session
from recovery.errors import Forbidden, redact

log = structlog.get_logger(__name__)

PROVIDER = "oidc"
TIMEOUT = 20.0  # for all the requests to the provider that one page makes


class Adapter(DefaultSocialAccountAdapter):
    def list_apps(self, request: HttpRequest, provider: Any = None, client_id: Any = None) -> list[SocialApp]:
        given = OidcSettings.get()
        app = SocialApp(
            provider="openid_connect",
            provider_id=PROVIDER,
            name=given.oidc_name,
            client_id=given.oidc_client_id,
            secret=given.oidc_client_secret,
            settings={
                "server_url": str(given.oidc_issuer).rstrip("/"),
                "scope": list(dict.fromkeys(["openid", *given.oidc_scopes])),
                "oauth_pkce_enabled": True,
            },
        )
        return [app] if given.oidc_issuer else []

    def get_requests_session(self) -> Session:
        return limited_session(TIMEOUT)

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        """Ends the exchange here, so that none of allauth's own sign-up pages is needed."""
        try:
            login(request, _admit(_claims(sociallogin.account.extra_data)))
        except Forbidden as refusal:
            raise ImmediateHttpResponse(_refusal(request, str(refusal), 403)) from None
        request.session.set_expiry(OidcSettings.get().oidc_session)
        raise ImmediateHttpResponse(redirect(sociallogin.state["next"]))

    def on_authentication_error(
        self,
        request: HttpRequest,
        provider: Any,
        error: Any = None,
        exception: Any = None,
        extra_context: Any = None,
    ) -> None:
        raise ImmediateHttpResponse(_failure(request, exception))


def _claims(answers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the ID token and the user information: providers differ in which holds the name and groups."""
    token, info = answers.get("id_token", {}), answers.get("userinfo", {})
    if not token.get("sub") or token["sub"] != info.get("sub"):
        raise Forbidden("The provider's ID token and its user information do not name the same person.")
    return {**info, **token}


def _admit(claims: Mapping[str, Any]) -> User:
    """Find or create the user by subject alone, since a name or an address can pass to somebody else."""
    given = OidcSettings.get()
    if given.groups_left_out(claims):
        log.warning("single sign-on sent an overage claim in place of the groups", subject=claims["sub"])
        raise Forbidden(
            "You are in too many groups for the provider to list them (a group overage), so Bide cannot "
            "tell your roles. Nothing was changed. Ask whoever runs Bide to have the provider send only "
            "the groups assigned to the application, or app roles."
        )
    grants = given.grants_for(claims)
    with transaction.atomic():
        account = SocialAccount.objects.filter(provider=PROVIDER, uid=claims["sub"]).first()
        user: User | None = account.user if account else _create_user(claims) if grants.admit else None
        if user:  # also one who is no longer admitted, whose keys then stop working
            # Tasks are assigned by address, so one that the provider has not verified is not kept.
            vouched = given.oidc_trust_email or claims.get("email_verified") in (True, "true")
            user.email = str(claims.get("email") or "")[:254] if vouched else ""
            user.first_name = str(claims.get("given_name") or "")[:150]
            user.last_name = str(claims.get("family_name") or "")[:150]
            grants.give_to(user)
    if user is None or not grants.admit:
        raise Forbidden("None of your groups has a role in Bide. Ask whoever runs it to add you to one.")
    if not user.is_active:
        raise Forbidden("Your account in Bide is switched off.")
    return user


def _create_user(claims: Mapping[str, Any]) -> User:
    given = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    name = user_names.from_provider(given, str(claims["sub"]))
    user = User(username=name)
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise Forbidden(
            f"Bide cannot make the user {name}. {' '.join(error.messages)} A superuser can add your "
            f"single sign-on subject, {claims['sub']}, to a user in the admin."
        ) from None
    user.save()
    SocialAccount.objects.create(user=user, provider=PROVIDER, uid=claims["sub"])
    return user


def _refusal(request: HttpRequest, reason: str, status: int) -> HttpResponse:
    return render(request, "bide/oidc/refused.html", {"reason": reason}, status=status)


def _failure(request: HttpRequest, error: Exception | None) -> HttpResponse:
    if error is None:
        return _refusal(request, "The sign-in was cancelled or refused, or it took too long.", 401)
    log.warning("single sign-on failed", error=redact(error))
    if isinstance(error, RequestException):
        return _refusal(request, "The provider does not answer at BIDE_OIDC_ISSUER.", 502)
    return _refusal(request, "The provider refused Bide's client id or secret, or sent a bad token.", 401)


def _with_provider(request: HttpRequest, step: Callable[[], HttpResponse]) -> HttpResponse:
    if not OidcSettings.get().oidc_issuer:
        raise Http404
    try:
        with limited(TIMEOUT):
            return step()
    except RequestException as error:
        return _failure(request, error)


@never_cache
def start(request: HttpRequest) -> HttpResponse:
    wanted = request.GET.get("next", "")
    here = wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, allowed_hosts=None)
    after = wanted if here else reverse("inbox:list")
    return _with_provider(
        request, lambda: get_adapter().get_provider(request, PROVIDER).redirect(request, "login", after)
    )


@never_cache
def callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _with_provider(request, lambda: views.callback(request, provider_id))


def sign_in_context(request: HttpRequest) -> dict[str, str]:
    """A context processor, for the link on the two sign-in pages."""
    given = OidcSettings.get()
    return {"oidc_name": given.oidc_name if given.oidc_issuer else ""}


urlpatterns = [
    path("login/", start, name="oidc-login"),
    path("callback/", callback, {"provider_id": PROVIDER}, name="openid_connect_callback"),
]
