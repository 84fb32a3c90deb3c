"""The screens of Slack accounts and absences."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from humantasks.access import absences
from humantasks.models import Absence, SlackAccount
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import workspaces
from recovery.models import Role


@admin.register(SlackAccount)
class SlackAccountAdmin(ScreenAdmin):
    """Uses Django's model permissions, as users do: whoever edits an account can answer as anyone."""

    list_display = ["user", "member_id"]
    search_fields = ["member_id"]


@admin.register(Absence)
class AbsenceAdmin(ScreenAdmin):
    """Absences are added and removed on the inbox's page, so that one form checks them."""

    list_display = ["user", "substitute", "first_day", "last_day", "set_by"]
    list_display_links = None
    actions = None

    def get_queryset(self, request: HttpRequest) -> QuerySet[Absence]:
        return absences.seen_by(request.user)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(workspaces(request.user, Role.ADMIN))

    has_module_permission = has_add_permission = has_view_permission

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_change_permission

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("inbox:settings")
