from datetime import datetime
from math import inf
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html

from engagement.admin.lists import Intro, preview_page
from engagement.admin.suppressions import NEVER_EXPIRE
from engagement.models import FLOORS, MOST_DAYS, Retention, Suppression
from engagement.retention import nightly
from engagement.retention.horizons import horizons, set_horizons
from engagement.retention.pruner import PRUNE, start_prune
from engagement.retention.tables import RUNS_SETTING, TABLES, PrunedTable
from recovery.admin.base import DeploymentAdmin
from recovery.admin.pages import Button, Section, Summary, Table
from recovery.base.admin_sites import admin_url, register
from recovery.models import Deadline
from recovery.templatetags.bide_admin import cell

_FIELDS = {
    "engagement_sends_retain_days": ("Send log", "Rules' hourly ceilings are counted from it."),
    "engagement_cooldowns_retain_days": ("Cooldowns", "A pruned cooldown means a duplicate send."),
    "engagement_outbox_retain_days": (
        "Outbox",
        "A pruned message cannot be sent again, and its key is free.",
    ),
    RUNS_SETTING: ("Finished runs", "Empty keeps them for ever. A pruned run's key can start a new run."),
}
_FOR_EVER = "for\xa0ever"
_NOTE = (
    "The floors are rules of correctness: the hourly ceiling counts the send log, and a pruned cooldown "
    "means a duplicate send. These settings cover every workspace, so only a superuser may change them."
)


class RetentionForm(forms.Form):
    counted = forms.CharField(widget=forms.HiddenInput, required=False)  # the horizons last previewed

    def __init__(self, data: Any) -> None:
        super().__init__(data, initial=horizons(), label_suffix="")
        for name, (label, why) in _FIELDS.items():
            self.fields[name] = forms.IntegerField(
                label=f"{label}, in days",
                help_text=f"{FLOORS[name]} to {MOST_DAYS}. {why}",
                min_value=FLOORS[name],
                max_value=MOST_DAYS,
                required=name != RUNS_SETTING,
            )
        if nightly.has_beat():
            self.fields["prune_at"] = forms.TimeField(
                label=f"Prune each night at ({nightly.entry().crontab.timezone})",
                help_text="A missed night runs when beat next starts.",
                initial=nightly.prune_time(),
                widget=forms.TimeInput({"type": "time"}, "%H:%M"),
            )


def _last_prune(result: dict[str, Any] | None) -> str:
    if not result:
        return "Not yet."
    state = f" Then it failed: {result['error']}." if result["error"] else " It goes on." * result["more"]
    at = cell(datetime.fromisoformat(result["at"]))
    return format_html("Deleted {} at {}.{}", f"{result['deleted']:,}", at, state)


def _kept(days: int | None) -> str:
    return f"{days}\xa0day{'s' * (days != 1)}" if days else _FOR_EVER


def _named(label: str, table: str) -> str:
    return format_html('{}<br><small class="bide-note whitespace-nowrap">{}</small>', label, table)


def _title(table: PrunedTable) -> str:
    return _named(table.label or _FIELDS[table.setting][0], table.name)


def _overview(retention: Retention) -> Table:
    pending = dict(Deadline.objects.filter(kind=PRUNE.name).values_list("key", "due_at"))
    rows = []
    for table in TABLES.values():
        last = _last_prune(retention.results.get(table.name)) if table.days(retention) else ""
        if table.name in pending:
            last = format_html("{} A pass is queued or under way.", last)
        counts = table.rows().model._base_manager.count(), table.expired(retention).count()
        rows.append(
            [_title(table), _kept(table.days(retention)), *(f"{n:,}" for n in counts), last, table.pruned]
        )
    suppressions = f"{Suppression.objects.count():,}"
    rows.insert(
        3,
        [_named("Suppressions", Suppression._meta.db_table), _FOR_EVER, suppressions, "0", "", NEVER_EXPIRE],
    )
    headers = ["What", "Kept", "Rows", "Next prune deletes", "Last prune", "What is pruned"]
    return Table("What this deployment keeps", headers, rows, note=_NOTE)


def _comparison(saved: Retention, typed: Retention) -> list[Section]:
    rows, total = [], 0
    for table in TABLES.values():
        before, after = table.days(saved), table.days(typed)
        now = table.expired(saved).count()
        then = now if before == after else table.expired(typed).count()
        rows.append([_title(table), _kept(before), f"{now:,}", _kept(after), f"{then:,}"])
        total += then
    headers = ["What", "Kept now", "Next prune deletes", "Kept as typed", "It would then delete"]
    sentence = f"Nothing is saved yet. Rows that the next prune would delete for good: {total:,}."
    return [Summary("preview", sentence), Table("What the typed horizons would delete", headers, rows)]


@register(Retention)
class RetentionAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator, saved = self.is_operator(request), Retention.current()
        form = RetentionForm(request.POST.copy() if request.method == "POST" else None)
        if form.is_valid():
            typed = {name: form.cleaned_data[name] for name in _FIELDS}
            # A shorter horizon is saved only from the page that counted what it deletes.
            shorter = any((days or inf) < (getattr(saved, name) or inf) for name, days in typed.items())
            counted = str(list(typed.values()))
            if "count" not in request.POST and (not shorter or form.data.get("counted") == counted):
                return self._save(request, form)
            form.data["counted"] = counted  # type: ignore[index]
            sections = _comparison(saved, Retention(**typed))
        else:
            prune = [Button("Prune now", admin_url("engagement_retention_prune"))] if operator else []
            sections = [Intro("Rows past their horizon are deleted each night.", prune), _overview(saved)]
        if not operator:
            return self.page(request, "Retention", sections=sections)
        submits = {"count": "Count what would be deleted", "save": "Save"}
        back = request.path if form.is_bound else ""
        return preview_page(
            self, request, "Retention", sections=sections, form=form, submits=submits, back=back
        )

    def _save(self, request: HttpRequest, form: RetentionForm) -> HttpResponse:
        changes = {name: form.cleaned_data[name] for name in form.changed_data if name != "counted"}
        if changes:
            with transaction.atomic():
                if at := changes.pop("prune_at", None):
                    nightly.set_prune_time(at)
                set_horizons(changes, request.user)
            messages.success(request, "Saved.")
        else:
            messages.info(request, "Nothing was changed.")
        return redirect(request.path)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.prune_view)
        return [path("prune/", view, name="engagement_retention_prune"), *super().get_urls()]

    def prune_view(self, request: HttpRequest) -> HttpResponse:
        if not self.is_operator(request):
            raise PermissionDenied
        retention = Retention.current()
        if request.method == "POST":
            start_prune()
            self.log_change(request, retention, "Prune now")
            messages.success(request, "The prune is queued for an io worker. Reload to see what it deletes.")
            return redirect(self._list_url)
        rows = [
            [_title(table), _kept(table.days(retention)), f"{table.expired(retention).count():,}"]
            for table in TABLES.values()
        ]
        return self.page(
            request,
            "Prune now",
            sections=[Table("With the saved horizons", ["What", "Kept", "It deletes"], rows)],
            question="Delete these rows now, in every workspace? It cannot be undone.",
            form=forms.Form(),
            shown={label: _kept(getattr(retention, name)) for name, (label, _) in _FIELDS.items()},
            submit="Prune now",
            danger=True,
            back=self._list_url,
        )
