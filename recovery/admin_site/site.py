"""Bide's admin sites: one that the Admin role opens, and that one set beside a project's own admin."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.template.response import SimpleTemplateResponse
from django.urls import URLPattern, URLResolver, path
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from unfold.forms import AuthenticationForm
from unfold.sites import UnfoldAdminSite

from recovery.admin_site import assets
from recovery.admin_site.host_sign_in import host_admin
from recovery.admin_site.template_engine import own_templates
from recovery.auth.access import workspaces
from recovery.base.admin_sites import NAMESPACE, admin_url
from recovery.models import Role

_NO_ROLE = "The admin needs the Admin role in a workspace."
_SEARCH_MARK = "\0"


def _is_admitted(user: Any) -> bool:
    # Read from the role each time. A stored Staff status would outlive the role that it came with.
    return bool(user.is_active and (user.is_staff or workspaces(user, Role.ADMIN)))


class SignInForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "Please enter a correct %(username)s and password. Both may be case-sensitive.",
    }
    no_role = f"{_NO_ROLE} Your tasks are in the inbox."

    def confirm_login_allowed(self, user: Any) -> None:
        if not _is_admitted(user):
            raise ValidationError(self.no_role)


class RoleSite(UnfoldAdminSite):
    login_form = SignInForm
    opens_to_admin_role = True  # read by `recovery.auth.access.role_opens_admin`

    def has_permission(self, request: HttpRequest) -> bool:
        return _is_admitted(request.user)


class GuestSite(RoleSite):
    """With its own namespace, templates, static files and Unfold settings, it stands beside any admin."""

    settings_name = "BIDE_UNFOLD"
    final_catch_all_view = False  # it would hide any later route under the same prefix

    def has_permission(self, request: HttpRequest) -> bool:
        host = host_admin()
        return super().has_permission(request) and (host is None or host.accepts_session(request))

    @method_decorator(never_cache)
    @login_not_required
    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Offer a password form only where the project's admin asks for no more."""
        host, is_known = host_admin(), request.user.is_authenticated
        if host and not self.has_permission(request):
            if host.has_own_sign_in:
                if is_known and not _is_admitted(request.user):
                    return HttpResponseForbidden(_NO_ROLE, content_type="text/plain")
                return redirect_to_login(request.GET.get("next") or admin_url("index"), host.login_url)
            if is_known and _is_admitted(request.user):
                refusal = "This project's admin does not accept your session, so Bide's does not either."
                return HttpResponseForbidden(f"{refusal} Sign in there first.", content_type="text/plain")
        response: HttpResponse = super().login(request, extra_context)
        return response

    def search(self, request: HttpRequest, extra_context: Any = None) -> Any:
        """Unfold caches results by user and term alone, so a project's Unfold would be given Bide's."""
        query = request.GET.copy()
        query["s"] = _SEARCH_MARK + term if (term := request.GET.get("s")) else ""
        vars(request)["GET"] = query
        return super().search(request, extra_context)

    def _search_apps(self, app_list: Any, search_term: str) -> Any:
        return super()._search_apps(app_list, search_term.removeprefix(_SEARCH_MARK))

    def mounted(self, home: Callable[..., Any], theme: dict[str, Any]) -> Any:
        """What `path` takes to route the whole site. `home` is its first page."""
        pages = [path("", home), *self.get_urls()]
        files = path("assets/<str:release>/<path:name>", assets.serve, name="asset")
        # The application namespace must be "admin", which Django's and Unfold's code reverses.
        return [files, *(self._isolated(entry, theme) for entry in pages)], "admin", self.name

    def _isolated(self, entry: Any, theme: dict[str, Any]) -> Any:
        if isinstance(entry, URLResolver):
            inner = [self._isolated(one, theme) for one in entry.url_patterns]
            return URLResolver(entry.pattern, inner, entry.default_kwargs, entry.app_name, entry.namespace)

        @wraps(entry.callback)
        def view(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(settings, self.settings_name):  # Unfold reads a site's theme from nowhere else
                setattr(settings, self.settings_name, theme)
            request.current_app = self.name
            with own_templates():
                response = entry.callback(request, *args, **kwargs)
                if isinstance(response, SimpleTemplateResponse):
                    response = response.render()
                    response.content = assets.with_own_assets(response.content)
            return response

        return URLPattern(entry.pattern, view, entry.default_args, entry.name)


@cache
def own_site() -> GuestSite:
    return GuestSite(NAMESPACE)
