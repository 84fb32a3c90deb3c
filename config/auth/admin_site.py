"""The admin site of Bide's own service, which the Admin role opens. A host project keeps its own site."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from unfold.forms import AuthenticationForm
from unfold.sites import UnfoldAdminSite

from recovery.auth.access import workspaces
from recovery.models import Role


def _is_admitted(user: Any) -> bool:
    # Read from the role each time. A stored Staff status would outlive the role that it came with.
    return bool(user.is_active and (user.is_staff or workspaces(user, Role.ADMIN)))


class SignInForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "Please enter a correct %(username)s and password. Both may be case-sensitive.",
    }

    def confirm_login_allowed(self, user: Any) -> None:
        if not _is_admitted(user):
            raise ValidationError("The admin needs the Admin role in a workspace. Your tasks are at /inbox/.")


class Site(UnfoldAdminSite):
    login_form = SignInForm
    opens_to_admin_role = True  # read by `recovery.auth.access.role_opens_admin`

    def has_permission(self, request: HttpRequest) -> bool:
        return _is_admitted(request.user)
