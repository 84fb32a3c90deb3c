"""What the project's own admin asks of somebody who signs in. Bide's site asks no less."""

import copy
from dataclasses import dataclass

from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.urls import (
    Resolver404,
    get_script_prefix,
    resolve,
    reverse,
)
from django.utils.functional import SimpleLazyObject

from recovery.base.admin_sites import projects_site
from recovery.base.conf import Settings

_PASSWORD_FORMS = ("django.contrib.admin.forms", "unfold.forms")


class AdminSettings(Settings):
    admin_follows_host: bool = True


class _Privileged(SimpleLazyObject):
    """A user who reads as a superuser. A stand-in and not a copy, so that saving it grants nothing."""

    is_staff = is_superuser = True


@dataclass(frozen=True)
class HostAdmin:
    site: AdminSite
    namespace: str

    @property
    def login_url(self) -> str:
        return reverse(f"{self.namespace}:login")

    @property
    def has_own_sign_in(self) -> bool:
        """Whether its sign-in page is anything but Django's password form."""
        try:
            view = resolve("/" + self.login_url.removeprefix(get_script_prefix())).func
        except Resolver404:
            return True
        form = self.site.login_form
        is_stock = getattr(view, "__func__", None) is AdminSite.login
        return not is_stock or (form is not None and form.__module__ not in _PASSWORD_FORMS)

    @property
    def tests_sessions(self) -> bool:
        return type(self.site).has_permission is not AdminSite.has_permission or (
            "has_permission" in vars(self.site)
        )

    def accepts_session(self, request: HttpRequest) -> bool:
        """Whether it would admit this session if rank were no object, which leaves the second factor."""
        asked = copy.copy(request)
        vars(asked)["user"] = _Privileged(lambda: request.user)
        return bool(self.site.has_permission(asked))


def host_admin() -> HostAdmin | None:
    """The site that `admin:` means in the project, unless Bide is told not to follow it."""
    found = projects_site() if AdminSettings.get().admin_follows_host else None
    return HostAdmin(*found) if found else None
