from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.http import HttpRequest
from django.shortcuts import redirect

from engagement.admin.suppressions import NEVER_EXPIRE
from engagement.models import FLOORS, MOST_DAYS, Retention, Suppression
from engagement.retention import nightly
from engagement.retention.horizons import horizons, set_horizons
from engagement.retention.tables import RUNS_SETTING, TABLES
from recovery.admin.base import DeploymentAdmin
from recovery.admin.pages import Table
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
    return f"Deleted {result['deleted']:,} at {cell(datetime.fromisoformat(result['at']))}.{state}"


@admin.register(Retention)
class RetentionAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator = self.is_operator(request)
        form = RetentionForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            changes = {name: form.cleaned_data[name] for name in form.changed_data}
            with transaction.atomic():
                if at := changes.pop("prune_at", None):
                    nightly.set_prune_time(at)
                set_horizons(changes, request.user)
            messages.success(request, "Saved.")
            return redirect(request.path)
        retention = Retention.current()
        rows = [
            [
                table.name,
                f"{days}\xa0days" if (days := table.days(retention)) else _FOR_EVER,
                f"{table.rows().model._base_manager.count():,}",
                f"{table.expired(retention).count():,}",
                _last_prune(retention.results.get(table.name)) if days else "",
                table.pruned,
            ]
            for table in TABLES.values()
        ]
        suppressions = f"{Suppression.objects.count():,}"
        rows.insert(3, [Suppression._meta.db_table, _FOR_EVER, suppressions, "0", "", NEVER_EXPIRE])
        headers = ["Table", "Kept", "Rows", "Next prune deletes", "Last prune", "What is pruned"]
        return self.page(
            request,
            "Retention",
            sections=[Table("What this deployment keeps", headers, rows, note=_NOTE)],
            form=form if operator else None,
            submit="Save",
        )
