"""The screen of workspaces."""

from typing import Any

from django.http import HttpRequest

from recovery.admin.counts import capped_count
from recovery.admin.screen import ScreenAdmin
from recovery.base.admin_sites import register
from recovery.control.concurrency import limit_workspace
from recovery.models import Run, Status, Workspace


def _count_runs(workspace: Workspace, status: Status) -> str:
    return str(capped_count(Run.objects.filter(workspace=workspace, status=status)))


@register(Workspace)
class WorkspaceListAdmin(ScreenAdmin):
    list_display = ["name", "created_at", "concurrency", "running", "queued"]
    caseless_fields = ["name"]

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
