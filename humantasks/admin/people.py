"""The screens of Slack accounts and absences."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from humantasks.access import absences
from humantasks.models import Absence, SlackAccount, Task
from humantasks.tasks.queries import OPEN
from recovery.admin.base import administered
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import SOMEBODY_ELSE, first_few
from recovery.admin.pages import page_url
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import colleagues, workspaces
from recovery.auth.accounts import names_of
from recovery.base.admin_sites import register
from recovery.models import Role


@register(SlackAccount)
class SlackAccountAdmin(ScreenAdmin):
    """Uses Django's model permissions, as users do: whoever edits an account can answer as anyone."""

    list_display = ["user", "member_id"]
    list_select_related = ["user"]
    name_fields = ["user", "member_id"]

    def get_search_fields(self, request: HttpRequest) -> Any:
        model: Any = get_user_model()
        return ["member_id", f"user__{model.USERNAME_FIELD}"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[SlackAccount]:
        return SlackAccount.objects.filter(user__in=colleagues(request.user))

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_foreignkey(
            db_field, request, **kwargs, queryset=colleagues(request.user)
        )

    def dependents(self, request: HttpRequest, row: SlackAccount) -> list[Dependent]:
        shared = set(administered(request)) & set(workspaces(row.user, Role.MEMBER))
        tasks = Task.objects.filter(OPEN, workspace__in=shared, to__overlap=names_of(row.user)).order_by("id")
        fate = f"will no longer reach {row.user} at {row.member_id}, or take their answer from there"
        return list(
            first_few(
                tasks, lambda task: Dependent(f"The open task “{task}” {fate}.", page_url(task)), "open tasks"
            )
        )


@register(Absence)
class AbsenceAdmin(ScreenAdmin):
    """Absences are added and removed on the inbox's page, so that one form checks them."""

    list_display = ["user", "stand_in", "first_day", "last_day", "entered_by"]
    list_display_links = None
    actions = None

    def get_queryset(self, request: HttpRequest) -> QuerySet[Absence]:
        known, model = colleagues(request.user), get_user_model()
        return absences.seen_by(request.user).annotate(
            knows_substitute=Exists(known.filter(pk=OuterRef("substitute"))),
            knows_setter=Exists(known.filter(**{model.USERNAME_FIELD: OuterRef("set_by")})),
        )

    @admin.display(description="substitute")
    def stand_in(self, row: Any) -> str:
        return str(row.substitute) if row.knows_substitute else SOMEBODY_ELSE

    @admin.display(description="set by")
    def entered_by(self, row: Any) -> str:
        return str(row.set_by) if row.knows_setter else SOMEBODY_ELSE

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> None:
        """An absence has no page of its own, which would name its substitute."""

    def lookup_allowed(self, lookup: str, value: Any, request: Any = None) -> bool:
        return False  # ?set_by__startswith= would spell a name out

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(administered(request))

    has_module_permission = has_add_permission = has_view_permission

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("inbox:settings")
