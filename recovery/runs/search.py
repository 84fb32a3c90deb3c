"""Finding runs. Every criterion is served by an index."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from typing import Any, Self
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, Func, OuterRef, Q, QuerySet, UUIDField
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from recovery.base.durations import parse_duration, storable_moment
from recovery.errors import Invalid
from recovery.ids import first_id
from recovery.models import Run, Status, Workspace
from recovery.runs.labels import LONGEST_TEXT, one_label, parse_labels
from recovery.values import checked_text

_ID_SKEW = timedelta(minutes=1)
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_past(text: str, field: str) -> datetime:
    """A date, a time, or how long ago. Without a zone, it is in the one that pages are shown in."""
    text = checked_text(text, field).strip()
    if text.lower() in _DAYS_AGO:
        day = timezone.localdate() - timedelta(days=_DAYS_AGO[text.lower()])
        return timezone.make_aware(datetime.combine(day, time.min))
    # A time copied from a page ends in its zone's name.
    written, zone = re.sub(r"\s*UTC$", "Z", text.upper()), ""
    if named_zone := re.fullmatch(r"(.*\d) ([A-Z]{3,5})", written):
        written, zone = named_zone.groups()
    with suppress(ValueError):
        if at := parse_datetime(written):
            at = at if timezone.is_aware(at) else timezone.make_aware(at)
            if zone in ("", at.tzname()):
                return at
    if re.search("[a-z]", length := text.lower().removesuffix("ago")):  # 2026 or 14.30 is no count of seconds
        with suppress(Invalid):
            return timezone.now() - parse_duration(length)
    raise Invalid(field, 'write a time such as "2026-03-01", "2026-03-01 14:30" or "2h ago"')


def _typed_labels(texts: Sequence[str]) -> list[Q]:
    """A filter for each text. `a=b c=d` may be one label or two, so it finds the runs with either."""
    parse_labels([text for text in texts if text.count("=") <= 1])  # these have one reading
    filters = []
    for text in texts:
        found = one_label(checked_text(text, "label", LONGEST_TEXT))
        with suppress(Invalid):
            found |= Q(labels__contains=parse_labels([text]))
        filters.append(found)
    return filters


class _Unnest(Func):
    """A row for each id in any of these arrays."""

    function, arg_joiner, set_returning = "unnest", " || ", True
    output_field = UUIDField()


@dataclass(frozen=True)
class RunSearch:
    """What the admin, the API, MCP and the commands look for. `text` is an id, a key or a flow."""

    text: str | None = None
    flow: str | None = None
    key: str | None = None
    status: str | None = None
    labels: Collection[Q] = ()
    since: datetime | None = None
    before: datetime | None = None

    @classmethod
    def typed(cls, label: Sequence[str] = (), **texts: str | None) -> Self:
        """Parse criteria as a person types them. An empty one is left out."""
        given: dict[str, Any] = {field: checked_text(text, field) for field, text in texts.items() if text}
        if "status" in given:
            given["status"] = given["status"].strip().lower()
            if given["status"] not in Status.values:
                raise Invalid("status", f"choose one of {', '.join(Status.values)}")
        given |= {field: parse_past(given[field], field) for field in ("since", "before") if field in given}
        return cls(labels=_typed_labels(label), **given)

    def narrow(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        exact = {"flow": self.flow, "key": self.key, "status": self.status}
        runs = runs.filter(**{field: value for field, value in exact.items() if value is not None})
        if self.text:
            runs = runs.filter(named(self.text) | Q(flow=self.text))
        if self.labels:
            runs = runs.filter(*self.labels, labels__isnull=False)
        # `created_at` has no index. The id has, and is made a moment before or after it.
        if self.since:
            runs = runs.filter(
                created_at__gte=storable_moment(self.since), id__gte=first_id(self.since, -_ID_SKEW)
            )
        if self.before:
            runs = runs.filter(
                created_at__lt=storable_moment(self.before), id__lt=first_id(self.before, _ID_SKEW)
            )
        return runs

    def newest(
        self, workspaces: Sequence[str], count: int, below: UUID | None = None, visible: Q | None = None
    ) -> list[UUID]:
        return list(self.newest_query(workspaces, count, below, visible))

    def newest_query(
        self, workspaces: Sequence[str], count: int, below: UUID | None = None, visible: Q | None = None
    ) -> QuerySet[Any, UUID]:
        """The ids of the newest runs that match.

        Left to itself, PostgreSQL walks back through every run, and takes seconds if the matches are all old.
        So where an index holds them in order, each workspace is asked in a way that only that index serves:
        by a range of one value, sorted by that column first.
        """
        runs = Run.objects.filter(visible or Q(), Q(id__lt=below) if below else Q())
        column, values = self._ranges(len(workspaces))
        if not values:
            runs = self.narrow(runs.filter(workspace__in=workspaces))
            return runs.order_by("-id").values_list("id", flat=True)[:count]
        runs = runs.filter(workspace=OuterRef("name"))
        if column == "status" and self.flow is not None:
            # The flow's index says whether a run has it, so a run of another flow is never read.
            same = {name: OuterRef(name) for name in ("workspace", "id")}
            runs = runs.filter(Exists(Run.objects.filter(flow=self.flow, **same)))
        rest = replace(self, flow=None, status=self.status if column == "flow" else None)
        its = rest.narrow(runs).order_by(f"-{column}", "-id").values("id")
        lists = [ArraySubquery(its.filter(**{f"{column}__range": (one, one)})[:count]) for one in values]
        found = Workspace.objects.filter(name__in=workspaces).annotate(found=_Unnest(*lists))
        return found.order_by("-found").values_list("found", flat=True)[:count]

    def _ranges(self, workspaces: int) -> tuple[str, Sequence[str]]:
        if self.text or self.key is not None or self.labels or self.since:  # these narrow it better
            return "", []
        if self.flow is not None and self.status in (None, Status.SUCCEEDED):
            return "flow", [self.flow]
        return "status", [self.status] if self.status else Status.values if workspaces == 1 else []


def named(text: str) -> Q:
    """The run with this id or key."""
    checked_text(text, "run")
    try:
        return Q(id=UUID(text)) | Q(key=text)
    except ValueError:
        return Q(key=text)
