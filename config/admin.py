"""Users and groups, drawn like the rest of the admin."""

from typing import Any

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialToken
from django.apps import apps
from django.contrib import admin, messages
from django.contrib.auth import admin as stock
from django.contrib.auth.models import Group, User
from django.db.models import Prefetch
from django.forms import ModelForm, ValidationError
from django.http import HttpRequest
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters
from unfold import forms
from unfold.admin import TabularInline

from config.auth import dependents, user_names
from config.auth.oidc import PROVIDER
from recovery.admin.base import administered
from recovery.admin.dependents import Dependent
from recovery.admin.memberships import tell_what_the_role_opens
from recovery.admin.mentions import distinct, lost_with_role
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import colleagues, roles
from recovery.models import Membership, Role, Workspace

admin.site.unregister([User, Group])
# Schedules are deadlines, so beat has nothing for a user to add.
if apps.is_installed("django_celery_beat"):
    admin.site.unregister(
        filter(admin.site.is_registered, apps.get_app_config("django_celery_beat").get_models())
    )
# The provider comes from the environment, and a user's identity there is on the user's page.
admin.site.unregister([EmailAddress, SocialAccount, SocialApp, SocialToken])


class _IdentityForm(ModelForm):  # type: ignore[type-arg]
    class Meta:
        labels = {"uid": "Subject"}

    def clean_uid(self) -> str:
        self.instance.provider, subject = PROVIDER, str(self.cleaned_data["uid"])
        if SocialAccount.objects.filter(uid=subject).exclude(pk=self.instance.pk).exists():
            raise ValidationError("Another user has this subject.")
        return subject


class Identities(TabularInline):
    model = SocialAccount
    form = _IdentityForm
    fields = ["uid"]
    extra = 0
    verbose_name = "single sign-on subject"
    verbose_name_plural = "single sign-on subjects"


class Memberships(TabularInline):
    """A workspace's admins give its roles, as on the Memberships screen."""

    model = Membership
    extra = 0

    def get_extra(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> int:
        return 0 if obj else 1

    def get_queryset(self, request: HttpRequest) -> Any:
        return Membership.objects.filter(workspace__in=administered(request)).order_by("workspace")

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "workspace":
            kwargs["queryset"] = Workspace.objects.filter(name__in=administered(request))
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(administered(request))

    has_add_permission = has_change_permission = has_delete_permission = has_view_permission


_HELP = {
    "username": user_names.HELP,
    "email": "Tasks and notifications are mailed to it.",
    "groups": "A task for group:NAME goes to that group's members in its workspace.",
    "is_staff": "Opens the admin to a viewer or a member, as far as their role goes. An admin needs none.",
}


@admin.register(User)
class UserAdmin(stock.UserAdmin, ScreenAdmin):  # type: ignore[type-arg, misc]
    form = forms.UserChangeForm
    add_form = forms.UserCreationForm
    add_form_template = None
    add_fieldsets: Any = (
        (None, {"fields": ("username", "first_name", "last_name", "email", "groups")}),
        ("Sign-in", {"fields": ("usable_password", "password1", "password2")}),
    )
    change_password_form = forms.AdminPasswordChangeForm
    inlines = [Memberships, Identities]
    list_display = ("username", "email", "first_name", "last_name", "role", "is_active")

    def get_queryset(self, request: HttpRequest) -> Any:
        own = Membership.objects.filter(workspace__in=administered(request, Role.VIEWER)).order_by(
            "workspace"
        )
        users = colleagues(request.user).order_by("username")
        return users.prefetch_related(Prefetch("bide_memberships", own, to_attr="shown_roles"))

    @admin.display(description="roles")
    def role(self, user: Any) -> str:
        held = ", ".join(f"{one.role} in {one.workspace_id}" for one in user.shown_roles)
        return "superuser" if user.is_superuser else held or "none"

    @method_decorator(sensitive_post_parameters())
    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> Any:
        # Django also wants the permission to change users, which can make anybody a superuser.
        # This page gives no more than roles in one's own workspaces, and groups that hold no permission.
        return ScreenAdmin.add_view(self, request, form_url, extra_context)

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> Any:
        return ScreenAdmin.response_add(self, request, obj, post_url_continue)  # Django has a second screen

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.name == "groups" and not self.has_change_permission(request):
            options["queryset"] = Group.objects.filter(permissions=None).order_by("name")
        if db_field.name in _HELP:
            options["help_text"] = _HELP[db_field.name]
        return super().formfield_for_dbfield(db_field, request, **options)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        user = form.instance
        was = _highest_role(user)
        super().save_related(request, form, formsets, change)
        others = User.objects.filter(email__iexact=user.email, is_active=True).exclude(pk=user.pk)
        if user.email and "email" in form.changed_data and others.exists():
            shared = f"Another account has the address {user.email} too, so it no longer names one person."
            messages.warning(request, shared)
        if (now := _highest_role(user)) != was:
            tell_what_the_role_opens(request, user, was, now)
        if change:
            return
        if not now:
            messages.warning(request, f"{user} has no role in any workspace, and so will see nothing.")
        if SocialAccount.objects.filter(user=user).exists():
            messages.info(request, f"Each single sign-on replaces the roles and groups of {user}.")
        elif not user.has_usable_password():
            messages.warning(request, f"{user} has no password or single sign-on subject to sign in with.")

    def dependents(self, request: HttpRequest, row: User) -> list[Dependent]:
        return distinct(dependents.on_existence(request, row))

    def broken_by(self, request: HttpRequest, row: User, form: Any) -> list[Dependent]:
        found = list(dependents.on_change(request, row, form.cleaned_data))
        after = self._roles_entered(request, row)
        if after is not None and not row.is_superuser:
            for workspace, role in roles(row).items():
                if workspace in administered(request) and after.get(workspace) != role:
                    found += lost_with_role(request, row, workspace, role, after.get(workspace))
        return distinct(found)

    def _roles_entered(self, request: HttpRequest, user: User) -> dict[str, str] | None:
        """The roles in the page's rows, by workspace. None if they have errors, and so cannot be saved."""
        inline = Memberships(User, self.admin_site)
        rows = inline.get_formset(request, user)(
            data=request.POST, instance=user, queryset=inline.get_queryset(request)
        )
        if not rows.is_valid():
            return None
        kept = [row.instance for row in rows.forms if row not in rows.deleted_forms]
        return {one.workspace_id: one.role for one in kept}

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        _, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        # Django's list of rows would name other people. It also takes a screen with no Delete for a ban.
        is_superuser = getattr(request.user, "is_superuser", False)
        return [f"User: {user}" for user in objs], counts, set() if is_superuser else forbidden, protected


def _highest_role(user: User) -> str | None:
    held = Membership.objects.filter(user=user).values_list("role", flat=True)
    return max(held, key=Role.values.index, default=None)


def _members(request: HttpRequest, group: Group) -> str:
    names = [str(user) for user in colleagues(request.user).filter(groups=group).order_by("username")[:20]]
    if more := group.user_set.count() - len(names):
        names.append(f"{more:,} not listed here")
    return f"Its members are {', '.join(names)}." if names else "It has no members."


@admin.register(Group)
class GroupAdmin(stock.GroupAdmin, ScreenAdmin):  # type: ignore[misc]
    name_fields = caseless_fields = ["name"]

    def dependents(self, request: HttpRequest, row: Group) -> list[Dependent]:
        return distinct(dependents.on_group(request, row))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        _, counts, forbidden, protected = super().get_deleted_objects(objs, request)
        return [f"Group: {group}. {_members(request, group)}" for group in objs], counts, forbidden, protected
