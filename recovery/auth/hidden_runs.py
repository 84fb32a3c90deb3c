"""Hiding the runs of a flow that has `visible_to`, and every row that belongs to one of them.

A run is hidden by its own flow and by each flow in its `ancestry`. The loaded code says who sees a flow.
If that code is gone, `HiddenFlow` remembers that it was hidden, and nobody counts as named.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import connection
from django.db.models import Model, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils.functional import cached_property

from recovery.auth.accounts import names_of
from recovery.base.compiled_queries import Compiled
from recovery.models import Deadline, HiddenFlow, Membership, Receipt, Role, Run, Schedule

FLOWS: ChainMap[str, Any] = ChainMap()  # the engine's registry of flows is put here, from the layer above

# It skips from one flow to the next in an index.
_FLOWS_WITH_RUNS = """
WITH RECURSIVE found (workspace, flow) AS (
    SELECT unnest(%s::text[]), ''
    UNION ALL
    SELECT workspace, next.flow::text FROM found, LATERAL (
        SELECT flow FROM bide_run WHERE workspace_id = workspace AND flow > found.flow ORDER BY flow LIMIT 1
    ) next
)
SELECT DISTINCT flow FROM found
"""


def flows_with_runs(workspaces: list[str]) -> list[str]:
    with connection.cursor() as cursor:
        cursor.execute(_FLOWS_WITH_RUNS, [workspaces])
        return [flow for (flow,) in cursor.fetchall() if flow]


@dataclass(frozen=True)
class Hidden:
    """What one user may not see: runs of `flows` in `workspaces`, but for those that they started."""

    user: Any
    flows: list[str]
    workspaces: list[str]
    overseen: Sequence[str] = ()  # their other workspaces, as an admin or an auditor

    def __bool__(self) -> bool:
        return bool(self.flows and self.workspaces)

    @property
    def runs(self) -> Q:
        closed = Q(flow__in=self.flows) | Q(ancestry__overlap=self.flows)
        return closed & Q(workspace__in=self.workspaces) & ~Q(started_by=self.user.pk)

    @cached_property  # Django's, since Python 3.11's has one lock for all instances, and this one queries
    def other_runs(self) -> Q:
        """The opposite of `runs`, in terms that indexes serve: nearly every run may be hidden."""
        others = [flow for flow in flows_with_runs(self.workspaces) if flow not in self.flows]
        is_open = Q(flow__in=others) & ~Q(ancestry__overlap=self.flows)
        return is_open | Q(started_by=self.user.pk) | Q(workspace__in=self.overseen)

    def shows_run(self, column: str, key: str = "id") -> Q:
        """Filter the rows whose `column` is not the `key` of a hidden run."""
        if not self:  # Django would take an empty subquery to mean that no row matches
            return Q()
        # One look-up for each row. Given EXISTS, PostgreSQL may first collect every hidden run.
        found = Run.objects.filter(self.runs, **{key: OuterRef(column)}).values("id")
        return Q(IsNull(Subquery(found), True))

    def visible(self, model: type[Model]) -> Q:
        """Filter the rows of any model. One with a `run_id` follows its run, unless it has a rule."""
        if self and model in RULES:
            return RULES[model](self)
        return self.shows_run("run_id") if self and hasattr(model, "run_id") else Q()


RULES: dict[type[Model], Callable[[Hidden], Q]] = {
    Run: lambda hidden: hidden.other_runs,
    Receipt: lambda hidden: hidden.shows_run("wait_id", "calls") & hidden.shows_run("rejected_by_id"),
    Schedule: lambda hidden: ~Q(flow__in=hidden.flows, workspace__in=hidden.workspaces),
    # A deadline's key may be the id of any row, and its error may quote that row.
    Deadline: lambda hidden: ~Q(workspace__in=hidden.workspaces),
}


def declared() -> dict[str, tuple[str, ...]]:
    return {name: flow.visible_to for name, flow in FLOWS.items() if flow.visible_to is not None}


def remember(flows: Iterable[str]) -> None:
    """Record those of these flows that are hidden. If none is, that takes no statement."""
    hidden = sorted(name for name in set(flows) if name in FLOWS and FLOWS[name].visible_to is not None)
    if hidden:
        HiddenFlow.objects.bulk_create([HiddenFlow(name) for name in hidden], ignore_conflicts=True)


def are_open(*flows: str) -> bool:
    """Whether the loaded code shows all these flows to every member."""
    return all(name in FLOWS and FLOWS[name].visible_to is None for name in flows)


@Compiled
def _remembered() -> QuerySet[HiddenFlow, str]:
    return HiddenFlow.objects.values_list("name", flat=True)


def hidden_from(user: Any) -> Hidden:
    """Nothing is cached, so a change of group or role applies at once."""
    if user.is_superuser:
        return Hidden(user, [], [])
    audiences, remembered = declared(), set(_remembered())
    remember(audiences.keys() - remembered)
    names = set(names_of(user)) if audiences else set()
    flows = [flow for flow, people in audiences.items() if names.isdisjoint(people)]
    flows += [flow for flow in remembered if flow not in FLOWS]
    roles = dict(Membership.objects.filter(user=user).values_list("workspace_id", "role")) if flows else {}
    overseen = [name for name, role in roles.items() if Role(role).covers(Role.AUDITOR)]
    return Hidden(user, flows, [name for name in roles if name not in overseen], overseen)


def may_see(user: Any, row: Model) -> bool:
    """For a member of the row's workspace."""
    model = type(row)
    if model not in RULES and not hasattr(model, "run_id"):
        return True
    is_loaded = not {"flow", "ancestry"} & row.get_deferred_fields()
    if isinstance(row, Run) and is_loaded and are_open(row.flow, *row.ancestry):
        return True
    hidden = hidden_from(user)
    return not hidden or model._default_manager.filter(hidden.visible(model), pk=row.pk).exists()
