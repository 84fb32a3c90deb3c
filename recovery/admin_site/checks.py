"""System checks that Bide's admin can be reached, and takes nothing from the project's."""

from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.urls import NoReverseMatch, reverse

from recovery.admin_site.host_sign_in import host_admin
from recovery.base.admin_sites import NAMESPACE, projects_site, shares_site
from recovery.base.own_apps import own_apps
from recovery.base.routing import routes

_LINE = 'path("bide/admin/", include("bide.admin.urls"))'
_SECOND_FACTORS = ("django_otp", "two_factor", "allauth.mfa", "mfa")


@register(Tags.urls)
def check_admin_address(**_: Any) -> list[CheckMessage]:
    if shares_site() or not routes():
        return []
    indexes = [
        route for route in routes() if route.pattern.name == "index" and hasattr(route.view, "admin_site")
    ]
    own = [route for route in indexes if route.is_from("bide.admin.urls")]
    if not own:
        message = "Bide's screens are on an admin site of their own, and it has no address."
        return [Warning(message, hint=f"Add {_LINE} to your urlpatterns.", id="bide.W040")]
    hosts = [route for route in indexes if route not in own]
    if any(route.regex == own[0].regex for route in hosts):
        message = "Bide's admin and the project's have the same address, so one of them cannot be opened."
        return [Error(message, hint=f"Give Bide's another, such as {_LINE}.", id="bide.E041")]
    try:
        home = reverse(f"{NAMESPACE}:index")
    except NoReverseMatch:
        message = "Bide's admin is included under a namespace, or at an address with a parameter."
        return [Error(message, hint=f"Include it plainly, as in {_LINE}.", id="bide.E042")]
    if hosts and reverse("admin:index") == home:
        message = 'No site is named "admin", so Django takes the last one for `admin:`, and that is Bide\'s.'
        return [Error(message, hint="Route Bide's admin before your own.", id="bide.E043")]
    if not any(route.is_from("bide.urls") for route in routes()):
        message = "Bide's admin links to the inbox, which has no address."
        return [
            Error(message, hint='Add path("", include("bide.urls")) to your urlpatterns.', id="bide.E046")
        ]
    return _sign_in_warnings()


@register(Tags.admin)
def check_other_sites(**_: Any) -> list[CheckMessage]:
    """A project that registers every model in a loop would put Bide's on its site, with no roles applied."""
    found = None if shares_site() else projects_site()
    models = [
        model for app in own_apps() for model in app.get_models() if found and found[0].is_registered(model)
    ]
    if not models:
        return []
    message = (
        f"Your admin has a screen for {models[0]._meta.label}. There it ignores workspaces and roles, "
        "and an edit can corrupt a run."
    )
    return [Warning(message, hint="Leave the models of Bide's apps off your site.", id="bide.W047")]


def _sign_in_warnings() -> list[CheckMessage]:
    """A rule in the site's `has_permission` holds for Bide's site too. Any other can be walked around."""
    host = host_admin()
    if host is None or host.tests_sessions:
        return []
    hint = "Test the session in your AdminSite's has_permission, which Bide's admin asks too."
    if host.has_own_sign_in and _inbox_takes_passwords():
        message = (
            "Your admin has its own sign-in, but a password at the inbox's gives a session that opens "
            "both admins."
        )
        return [Warning(message, hint=f"{hint} Or route inbox/login/ to your own view.", id="bide.W044")]
    guarded = "admin_view" in vars(host.site) or not type(host.site).admin_view.__module__.startswith(
        "django."
    )
    if guarded or any(map(apps.is_installed, _SECOND_FACTORS)):
        message = (
            "If middleware or a decorator asks for a second factor in your admin, Bide's does not have it."
        )
        return [
            Warning(message, hint=f"{hint} Or guard Bide's address too, and silence this.", id="bide.W045")
        ]
    return []


def _inbox_takes_passwords() -> bool:
    logins = [route for route in routes() if route.regex.removesuffix("\\Z").endswith("inbox/login/")]
    return bool(logins) and logins[0].is_from("bide.urls")
