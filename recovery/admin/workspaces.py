"""The screens of workspaces, memberships and API keys."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from recovery.admin.base import WorkspaceAdmin
from recovery.admin.pages import Facts, code
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import caller_in, new_key, prefix_and_digest, revoke_keys
from recovery.control.concurrency import limit_workspace
from recovery.models import ApiKey, Membership, Run, Status, Workspace

_MOST_COUNTED = 10_000


def _count_runs(workspace: Workspace, status: Status) -> str:
    count = Run.objects.filter(workspace=workspace, status=status)[: _MOST_COUNTED + 1].count()
    return f"{count:,}" if count <= _MOST_COUNTED else f"{_MOST_COUNTED:,}+"


@admin.register(Workspace)
class WorkspaceListAdmin(ScreenAdmin):
    list_display = ["name", "created_at", "concurrency", "running", "queued"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["name"] if obj else []  # its name is its identity

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        least = {"min_value": 1} if db_field.name == "concurrency" else {}
        return super().formfield_for_dbfield(db_field, request, **options | least)

    def running(self, workspace: Workspace) -> str:
        return _count_runs(workspace, Status.RUNNING)

    def queued(self, workspace: Workspace) -> str:
        return _count_runs(workspace, Status.QUEUED)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # The limit protects every workspace, so it is not one workspace's to raise.
        return bool(getattr(request.user, "is_superuser", False))

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        if change:
            limit_workspace(obj.name, obj.concurrency)
        else:
            obj.save()

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Membership)
class MembershipAdmin(WorkspaceAdmin):
    list_display = ["user", "workspace", "role"]
    list_filter = ["role"]


@admin.register(ApiKey)
class ApiKeyAdmin(WorkspaceAdmin):
    """A key acts as its user, so only a superuser makes one for somebody else."""

    list_display = ["__str__", "user", "workspace", "state", "created_at", "expires_at"]
    search_fields = ["prefix"]
    actions = ["revoke"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj:
            return ["prefix", "user", "workspace", "created_at", "expires_at", "revoked_at", "rate_limit"]
        fields = ["workspace", "expires_at"]
        # The rate limit protects every workspace, so it is not one workspace's to raise.
        return ["user", *fields, "rate_limit"] if getattr(request.user, "is_superuser", False) else fields

    @admin.action(description="Revoke the selected keys", permissions=["delete"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[ApiKey]) -> None:
        for key in queryset.filter(revoked_at=None):
            self.log_change(request, key, "Revoked")
        messages.success(request, f"Keys revoked: {revoke_keys(queryset)}.")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        obj.user_id = obj.user_id or request.user.pk
        secret = new_key()
        obj.prefix, obj.digest = prefix_and_digest(secret)
        obj.save()
        # Shown on the response itself: a message would put the key in a cookie or the session.
        vars(request)["bide_new_key"] = secret
        if not caller_in(obj.workspace_id, obj.user):
            messages.warning(request, f"It works once {obj.user} is a member of {obj.workspace_id}.")

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> Any:
        facts = Facts("Copy the key now: it is not stored", {"Key": code(vars(request)["bide_new_key"])})
        return self.page(request, "New API key", sections=[facts])
