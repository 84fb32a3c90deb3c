"""Base admin classes. They show only the user's workspaces, and change state only through transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin import ShowFacets
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path

from recovery.admin.counts import CappedPaginator
from recovery.admin.faithful_forms import keep_gone_choices
from recovery.admin.pages import Button, Section, Summary, badge, link, list_url, page_url
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import roles
from recovery.auth.hidden_runs import Hidden, hidden_from, may_see
from recovery.base.admin_sites import admin_url
from recovery.errors import BideError
from recovery.models import DEFAULT_WORKSPACE, Role, Run, Workspace


def administered(request: HttpRequest, at_least: Role = Role.ADMIN) -> list[str]:
    """The workspaces in which the user has this role. Read once for each request."""
    if "bide_roles" not in vars(request):
        vars(request)["bide_roles"] = roles(request.user)
    return [name for name, role in vars(request)["bide_roles"].items() if role.covers(at_least)]


def hidden(request: HttpRequest) -> Hidden:
    """What `visible_to` hides from the user. Read once for each request."""
    if "bide_hidden" not in vars(request):
        vars(request)["bide_hidden"] = hidden_from(request.user)
    found: Hidden = vars(request)["bide_hidden"]
    return found


def run_link(request: HttpRequest, run: Run) -> str | None:
    """For the page of a row that somebody may see without its run."""
    return link(run) if may_see(request.user, run) else None


def badge_column(field: str, ordering: str | None = None) -> Callable[[Any, Any], str]:
    """An admin method for a list's column, which shows a field as a badge."""
    return admin.display(description=field, ordering=ordering)(lambda screen, row: badge(getattr(row, field)))


@dataclass(frozen=True)
class Operation:
    """A button on a row's page. It asks `question`, then calls `perform(request, row, cleaned_data)`.

    `perform` may return a sentence that says what happened, or False if it found nothing to do. The browser
    then returns to the row's page, unless `perform` adds its own message and returns a response.
    """

    name: str
    label: str
    question: str | Callable[[Any], str]  # or made from the row
    perform: Callable[[HttpRequest, Any, dict[str, Any]], object]
    offered: Callable[[Any], bool] = lambda row: True
    form: Callable[[Any, Any], forms.Form] = lambda data, row: forms.Form(data)
    role: Role = Role.ADMIN
    danger: bool = False


class WorkspaceAdmin(ScreenAdmin):
    """Rows that a workspace's admins edit. Roles decide, not Django's model permissions."""

    view_role = Role.ADMIN
    operations: Sequence[Operation] = ()
    # A list page must never scan the whole table.
    show_full_result_count = False
    show_facets = ShowFacets.NEVER
    paginator = CappedPaginator
    list_per_page = 50

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows: QuerySet[Any] = super().get_queryset(request)
        return rows.filter(
            hidden(request).visible(self.model), workspace_id__in=administered(request, self.view_role)
        )

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        """`workspace_id` costs no join, but Django would head its column "Workspace id"."""
        columns = super().get_list_display(request)
        return ["workspace_name" if column == "workspace_id" else column for column in columns]

    @admin.display(description="workspace")
    def workspace_name(self, row: Any) -> str:
        return str(row.workspace_id)

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.related_model is Workspace:
            kwargs["queryset"] = Workspace.objects.filter(name__in=administered(request))
            kwargs["initial"] = DEFAULT_WORKSPACE
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def may(self, request: HttpRequest, obj: Any = None, role: Role = Role.ADMIN) -> bool:
        allowed = administered(request, role)
        return obj.workspace_id in allowed if obj else bool(allowed)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.may(request, role=self.view_role)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, obj, self.view_role)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, obj)

    def sections(self, request: HttpRequest, row: Any) -> list[Section]:
        """The row's state, for a page that has no form."""
        return []

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        buttons = self.buttons(request, context["original"]) if context.get("original") else []
        return super().render_change_form(request, context | {"buttons": buttons}, *args, **kwargs)

    def buttons(self, request: HttpRequest, row: Any) -> list[Button]:
        return [
            Button(offer.label, admin_url(self._url_name, row.pk, offer.name), offer.danger)
            for offer in self.operations
            if offer.offered(row) and self.may(request, row, offer.role)
        ]

    @property
    def _url_name(self) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_operate"

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.operate_view)
        return [path("<str:object_id>/do/<slug:name>/", view, name=self._url_name), *super().get_urls()]

    def _row(self, request: HttpRequest, object_id: str) -> Any:
        row = self.get_object(request, object_id)
        if row is None:
            raise Http404
        return row

    def operate_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        row = self._row(request, object_id)
        operation = next((offer for offer in self.operations if offer.name == name), None)
        if operation is None:
            raise Http404
        if not self.may(request, row, operation.role):
            raise PermissionDenied
        title, back = f"{operation.label}: {row}", page_url(row)
        if not operation.offered(row):
            sentence = f"“{operation.label}” does not apply to it as it stands now. Nothing was changed."
            refusal = Summary("refused", sentence, [Button("Go back", back)])
            response = self.page(request, title, sections=[refusal, *self.sections(request, row)])
            response.status_code = 409
            return response
        form = operation.form(request.POST if request.method == "POST" else None, row)
        keep_gone_choices(form)
        if form.is_valid():
            try:
                outcome = operation.perform(request, row, form.cleaned_data)
            except BideError as error:
                form.add_error(None, str(error))
            else:
                self._report(request, row, operation, outcome)
                if isinstance(outcome, HttpResponse):
                    return outcome
                return redirect(back if self.get_object(request, object_id) else self._list_url)
        return self.page(
            request,
            title,
            original=row,
            sections=self.before_operation(request, row),
            question=operation.question(row) if callable(operation.question) else operation.question,
            form=form,
            submit=operation.label,
            danger=operation.danger,
            back=back,
        )

    def _report(self, request: HttpRequest, row: Any, operation: Operation, outcome: object) -> None:
        if outcome is False:
            messages.warning(request, f"{operation.label}: there was nothing to do, so nothing was changed.")
            return
        self.log_change(request, row, operation.label)
        if not isinstance(outcome, HttpResponse):
            messages.success(request, outcome if type(outcome) is str else f"{operation.label}: done.")

    def before_operation(self, request: HttpRequest, row: Any) -> list[Section]:
        """What to show above an operation's form."""
        return []

    @property
    def _list_url(self) -> str:
        return list_url(self.model)


class StateAdmin(WorkspaceAdmin):
    """Rows that no form edits. A row's page is its `sections`, and `operations` are its transitions."""

    view_role = Role.VIEWER
    ordering = ["-pk"]
    add_role: Role | None = None  # who may use `add_view`, for an admin that has its own

    def get_sortable_by(self, request: HttpRequest) -> Any:
        """These tables grow without bound, so a column sorts only if its admin asks for that."""
        return self.sortable_by or ()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.add_role is not None and self.may(request, role=self.add_role)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method not in ("GET", "HEAD"):
            raise PermissionDenied
        row = self._row(request, object_id)
        return self.page(request, str(row), original=row, sections=self.sections(request, row))


class DeploymentAdmin(StateAdmin):
    """One screen, its `changelist_view`, about every workspace. Any admin reads it; a superuser saves it."""

    view_role = Role.ADMIN
    edits_settings = True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows: QuerySet[Any] = self.model._default_manager.none()
        return rows

    def is_operator(self, request: HttpRequest) -> bool:
        """Whether the user may save this screen. Raise on a read or a save that they are not allowed."""
        operator = bool(getattr(request.user, "is_superuser", False))
        if not self.has_view_permission(request) or (request.method == "POST" and not operator):
            raise PermissionDenied
        return operator
