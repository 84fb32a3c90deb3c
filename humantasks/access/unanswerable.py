"""Finding the open tasks that too few people can answer, however many are open."""

from collections import defaultdict

from django.db.models import F, Func, IntegerField, JSONField, Max, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast
from django.db.models.lookups import LessThan

from humantasks.access.permissions import Candidates
from humantasks.models import Task, TaskStatus

_OPEN = Q(status=TaskStatus.OPEN)
_NEEDED = F("quorum") - F("approvals")
_RULED_OUT = Func("barred", "voters", function="array_cat", output_field=TextField())
# Tasks with the same audience have the same candidates.
_AUDIENCE = Func(Value(" "), "workspace_id", "kind", "to", function="concat_ws", output_field=TextField())


def unanswerable_among(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """Narrow any tasks to the open ones that `permissions.unanswerable` would pick."""
    return tasks.filter(too_few_can_answer(tasks))


def too_few_can_answer(tasks: QuerySet[Task]) -> Q:
    """The filter behind `unanswerable_among`. It holds only for these tasks.

    Python resolves each audience once, and PostgreSQL takes away each task's own barred and voters.
    """
    at_worst = _NEEDED + Func(_RULED_OUT, function="cardinality", output_field=IntegerField())
    audiences = tasks.filter(_OPEN).order_by().values("workspace_id", "kind", "to")
    samples = defaultdict(list)
    for row in audiences.annotate(enough=Max(at_worst), audience=_AUDIENCE):
        samples[row["workspace_id"]].append((Task(kind=row["kind"], to=row["to"]), row))
    doubtful = {}
    for workspace, found in samples.items():
        candidates = Candidates(workspace, [task for task, _ in found])
        for task, row in found:
            if len(keys := candidates.of(task)) < row["enough"]:
                doubtful[row["audience"]] = sorted(keys)
    if not doubtful:
        return Q(pk__in=[])
    theirs = _operator(Cast(Value(doubtful, JSONField()), JSONField()), "->", _AUDIENCE)
    left = Func(
        _operator(theirs, "-", _RULED_OUT), function="jsonb_array_length", output_field=IntegerField()
    )
    return _OPEN & Q(LessThan(left, _NEEDED))


def _operator(left: Func, operator: str, right: Func) -> Func:
    return Func(
        left, right, template="(%(expressions)s)", arg_joiner=f" {operator} ", output_field=JSONField()
    )
