from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.safestring import SafeString

from engagement.admin.forms import as_form_error
from engagement.admin.lists import Intro, ListWithIntro
from recovery.admin.base import Operation, StateAdmin, administered, hidden
from recovery.admin.pages import Button, Facts, Section, Summary, Table, badge, link, list_url, page_url
from recovery.base.admin_sites import register
from recovery.base.durations import span
from recovery.encryption import WrongKey
from recovery.errors import BideError, Invalid
from recovery.models import Role
from sync import repositories
from sync.admin.forms import AddRepositoryForm, ChangeForm
from sync.models import Chunk, IndexWait, Repository, Skip
from sync.schedule import backoff
from sync.status import sentence
from sync.webhooks import webhook_url

_MOST_WAITS = 50


@dataclass
class Live:
    """Page sections that refresh themselves while `changing` is true."""

    sections: list[Section]
    changing: bool
    template = "bide/admin/live.html"


def _switch(enabled: bool) -> Any:
    def switch(request: HttpRequest, row: Repository, data: dict[str, Any]) -> str:
        repositories.change_repository(row.id, enabled=enabled)
        return f"The repository {row.name} is {'enabled' if enabled else 'disabled'}."

    return switch


def _sync(request: HttpRequest, row: Repository, data: dict[str, Any]) -> str:
    if repositories.sync_now(row.id).phase:
        return f"{row.name} is being synced. If that succeeds, another sync follows."
    return f"A sync of {row.name} is due now. This page shows how it ends."


def _edit(request: HttpRequest, row: Repository, data: dict[str, Any]) -> object:
    return bool(data) and f"The repository {repositories.change_repository(row.id, **data).name} is saved."


def _delete(request: HttpRequest, row: Repository, data: dict[str, Any]) -> str:
    repositories.delete_repository(row.id)
    return f"The repository {row.name} is deleted."


@register(Repository)
class RepositoryAdmin(ListWithIntro, StateAdmin):  # type: ignore[misc]
    list_title = "Repositories"
    list_display = ["name", "state", "what_is_happening", "workspace_id"]
    list_select_related = ["episode"]
    list_filter = ["failure_class", "enabled"]
    search_fields = ["name", "url"]
    ordering = ["name"]
    operations = [
        Operation(
            "sync",
            "Sync now",
            "Make one attempt now. During a backoff, only its success clears the streak.",
            _sync,
            offered=lambda row: row.enabled,
            role=Role.MEMBER,
        ),
        Operation(
            "edit",
            "Edit",
            "Secrets left empty stay as they are, but a move to another host forgets the credential.",
            _edit,
            form=ChangeForm,
        ),
        Operation(
            "disable",
            "Disable",
            "Stop syncing. The index stays searchable, but a run that waits for a later commit waits on.",
            _switch(False),
            lambda row: row.enabled,
        ),
        Operation(
            "enable", "Enable", "Sync now, and then on schedule.", _switch(True), lambda row: not row.enabled
        ),
        Operation(
            "delete",
            "Delete",
            "Delete the repository and its index. Runs that wait for it, or name it later, get an error.",
            _delete,
            danger=True,
        ),
    ]

    def intro(self, request: HttpRequest) -> Intro:
        return Intro("Bide keeps these git repositories searchable, and a flow can wait for a commit in one.")

    @admin.display(description="Status")
    def state(self, row: Repository) -> SafeString:
        return badge(row.status.value)

    def what_is_happening(self, row: Repository) -> str:
        return sentence(row)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = AddRepositoryForm(request.POST if request.method == "POST" else None, administered(request))
        if form.is_valid():
            try:
                added = repositories.add_repository(
                    **{name: text for name, text in form.cleaned_data.items() if text}
                )
            except BideError as error:
                if isinstance(error, Invalid) and error.field in form.fields:
                    form.add_error(error.field, as_form_error(error))
                else:
                    form.add_error(None, str(error))
            else:
                self.log_addition(request, added, "Added.")
                return redirect(page_url(added))
        return self.page(request, "Add a repository", form=form, submit="Add and sync")

    def sections(self, request: HttpRequest, row: Repository) -> list[Section]:
        failures = row.consecutive_failures
        recovery = backoff.recovery_state(row, row.episode)
        search = Button("Search", list_url(Chunk, workspace=row.workspace_id, repo=row.name))
        timing = {
            "Recovery state": recovery and recovery.value,
            "Stop reason": row.stop_reason,
            "Class of failure": row.failure_class,
            "Consecutive failures": failures,
            "Backoff multiplier": f"{backoff.backoff_multiplier(failures):,}",
            "Effective cadence": span(backoff.effective_cadence(failures)),
            "Next due": row.next_due_at,
            "Next probe": row.episode.next_probe_at if row.episode else None,
            "Gap between grants": span(row.grant_gap) if row.grant_gap else None,
            "Access readiness": row.access_readiness,
        }
        index = {
            "Last ingested revision": row.last_ingested_rev or "none yet",
            "Last synced": row.synced_at,
            "Files": row.counts.get("files"),
            "Passages": row.counts.get("chunks"),
            **{f"Skipped as {kind}": row.counts.get(kind) or None for kind in Skip.values},
            "Embedded with": row.space,
        }
        summary = Summary(row.status.value, sentence(row), [search, *self.buttons(request, row)])
        changing = bool(row.phase or (row.next_due_at and row.next_due_at <= timezone.now()))
        return [
            Live([summary, Facts("Schedule", timing), Facts("Index", index)], changing),
            self._source(request, row),
            _waits(request, row),
        ]

    def before_operation(self, request: HttpRequest, row: Repository) -> list[Section]:
        waits = _waits(request, row)
        return [Summary(row.status.value, sentence(row)), *([waits] if waits.rows else [])]

    def _source(self, request: HttpRequest, row: Repository) -> Facts:
        stored = Repository.objects.filter(id=row.id).exclude(credential="").exists()
        try:
            secret = row.webhook_secret if self.may(request, row) else None
        except WrongKey as error:
            secret = str(error)
        facts = {
            "URL": row.url,
            "Branch": row.branch or f"{row.tracked_branch} (the default)".strip(),
            "Credential": "stored, encrypted" if stored else row.credential_ref,
            "SSH host key": row.host_key,
            "Webhook URL": webhook_url(row),
            "Webhook secret": secret,
            "Workspace": row.workspace_id,
        }
        return Facts("Source", facts)


def _waits(request: HttpRequest, repository: Repository) -> Table:
    seen = hidden(request).shows_run("wait_id", "calls")
    waits = (
        IndexWait.objects.filter(seen, repository=repository).select_related("wait__run").order_by("wait_id")
    )
    rows = [
        [link(row.wait.run), str(row), row.wait.created_at, row.wait.due_at] for row in waits[:_MOST_WAITS]
    ]
    note = f"The oldest {_MOST_WAITS} are shown." if len(rows) == _MOST_WAITS else ""
    return Table("Waiting runs", ["Run", "Waits for", "Since", "Times out"], rows, note=note)
