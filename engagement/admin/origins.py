"""The rule or run that a message came from, as the outbox and the send log show and filter by it."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce, Concat, NullIf
from django.http import HttpRequest

from engagement.models import Message, Rule, Send
from recovery.admin.base import administered, hidden
from recovery.admin.pages import link
from recovery.models import Run


def as_id(text: str) -> UUID | None:
    try:
        return UUID(text.strip())
    except ValueError:
        return None


class RuleFilter(admin.SimpleListFilter):
    title = parameter_name = "rule"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        workspaces = administered(request)
        rules = list(
            Rule.objects.filter(workspace_id__in=workspaces).only("name", "workspace").order_by("name")
        )
        several = len({rule.workspace_id for rule in rules}) > 1
        found = {str(rule.id): f"{rule} ({rule.workspace_id})" if several else str(rule) for rule in rules}
        if chosen := self.value():  # Django would ignore a filter with no choices, and list every row
            found.setdefault(chosen, "A deleted rule")
        return list(found.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (chosen := self.value()):
            return queryset
        if (rule_id := as_id(chosen)) is None:
            return queryset.none()
        if queryset.model is Send:
            return queryset.filter(rule_id=rule_id)
        return queryset.filter(id__in=Send.objects.filter(rule_id=rule_id).values("id"))


def origins(request: HttpRequest, ids: Sequence[UUID]) -> dict[UUID, dict[str, Any]]:
    """For each message or entry of the send log, its `Rule` and `Run`, in four queries."""
    sends = Send.objects.filter(id__in=ids).exclude(rule_name="")
    rules = Rule.objects.only("name").in_bulk({send.rule_id for send in sends} - {None})
    run_of = dict(Message.objects.filter(id__in=ids, run_id__isnull=False).values_list("id", "run_id"))
    runs = Run.objects.filter(hidden(request).visible(Run)).only("flow", "key").in_bulk(set(run_of.values()))
    found: dict[UUID, dict[str, Any]] = {
        id: {"Rule": None, "Run": link(runs.get(run_of.get(id)))} for id in ids
    }
    for send in sends:
        gone = f"{send.rule_name} (deleted)" if send.rule_id else send.rule_name
        found[send.id]["Rule"] = link(rules.get(send.rule_id)) or gone
    return found


def from_origin(request: HttpRequest, text: str) -> Q:
    """Messages, or entries of the send log, whose rule or run is shown with this text."""
    sends = Send.objects.filter(id=OuterRef("id"), rule_name__icontains=text.removesuffix(" (deleted)"))
    key = Coalesce(NullIf("key", Value("")), Cast("id", TextField()), output_field=TextField())
    runs = Run.objects.alias(title=Concat("flow", Value(" "), key, output_field=TextField())).filter(
        hidden(request).visible(Run), id=OuterRef("run_id"), title__icontains=text
    )
    return Q(Exists(sends)) | Q(Exists(Message.objects.filter(Exists(runs), id=OuterRef("id"))))


class WithOrigins(admin.ModelAdmin):  # type: ignore[type-arg]
    """Gives a list the column `origin`."""

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changes = super().get_changelist_instance(request)
        found = origins(request, [row.id for row in changes.result_list])
        for row in changes.result_list:
            row.origin = found[row.id]["Rule"] or found[row.id]["Run"]
        return changes

    @admin.display(description="rule or run")
    def origin(self, row: Any) -> Any:
        return row.origin or ""
