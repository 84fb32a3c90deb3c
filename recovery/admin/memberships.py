"""The screen of memberships, on which a workspace's admin gives and takes roles."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth import get_user_model
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminTextInputWidget

from recovery.admin.base import WorkspaceAdmin
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import distinct, lost_with_role
from recovery.auth.access import User, role_opens_admin, workspaces
from recovery.auth.accounts import owners
from recovery.base.addresses import normal_address
from recovery.base.admin_sites import register
from recovery.models import Membership, Role


class TypedUser(forms.CharField):
    """A user by their whole name or address, since a list would show other workspaces' people."""

    widget = UnfoldAdminTextInputWidget

    def clean(self, value: Any) -> User:
        text = super().clean(value).removeprefix("user:")
        model: User = get_user_model()
        users = model._default_manager
        found = (
            users.filter(**{model.USERNAME_FIELD: text})
            or users.filter(**{f"{model.USERNAME_FIELD}__iexact": text})
            or users.filter(pk__in=list(owners([normal_address(text)])))
        )
        if len(found) > 1:
            raise forms.ValidationError("That fits several accounts. Give the user name, exactly.")
        if not found:
            raise forms.ValidationError(
                "No account has this user name or address. A superuser can make one, "
                "or give you the permission “Can add user”."
            )
        return found[0]


def tell_what_the_role_opens(request: HttpRequest, user: User, was: str | None, now: str | None) -> None:
    """Say so where a role and the way into the admin do not go together."""
    if now and not user.is_active:
        messages.warning(request, f"{user} is deactivated, so the role has no effect until that is undone.")
    elif now == Role.ADMIN and not (user.is_staff or role_opens_admin()):
        messages.warning(
            request,
            f"{user} is an admin in the inbox and the API, but cannot open this site without Staff status. "
            "That also opens this project's own screens, so Bide does not give it.",
        )
    elif was == Role.ADMIN and user.is_active and user.is_staff and not workspaces(user, Role.ADMIN):
        messages.warning(request, f"{user} still has Staff status, and so can still sign in to the admin.")


@register(Membership)
class MembershipAdmin(WorkspaceAdmin):
    list_display = ["user", "workspace_id", "role"]
    list_filter = ["role"]
    list_select_related = ["user"]
    fields = ["user", "workspace", "role"]

    def get_search_fields(self, request: HttpRequest) -> Any:
        model: User = get_user_model()
        return [f"user__{model.USERNAME_FIELD}", "workspace__name"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["user", "workspace"] if obj else []

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.name == "user" and not getattr(request.user, "is_superuser", False):
            return TypedUser(label="User", help_text="The user name or e-mail address of their account.")
        return super().formfield_for_dbfield(db_field, request, **options)

    def dependents(self, request: HttpRequest, row: Membership) -> list[Dependent]:
        return self._lost(request, row, None)

    def broken_by(self, request: HttpRequest, row: Membership, form: Any) -> list[Dependent]:
        return self._lost(request, row, form.cleaned_data.get("role", row.role))

    def _lost(self, request: HttpRequest, row: Membership, role: str | None) -> list[Dependent]:
        if row.user.is_superuser or not row.user.is_active:  # the membership gives them nothing
            return []
        return distinct(lost_with_role(request, row.user, str(row.workspace_id), row.role, role))

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        super().save_model(request, obj, form, change)
        tell_what_the_role_opens(request, obj.user, form.initial.get("role") if change else None, obj.role)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        super().delete_model(request, obj)
        tell_what_the_role_opens(request, obj.user, obj.role, None)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for membership in list(queryset):
            self.delete_model(request, membership)
