"""Finding runs. Every criterion is served by an index."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from recovery.durations import parse_duration
from recovery.errors import Invalid
from recovery.models import Run
from recovery.models.runs import Status
from recovery.values import checked_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_NEXT_LABEL = re.compile(r"[\s,]+(?=[^\s,=]+\s*=)")


def first_id(at: datetime) -> UUID:
    """Ids sort by time, so the rows made from `at` onwards are those from this id onwards."""
    milliseconds, rest = divmod(max(at - _EPOCH, timedelta(0)) // timedelta(microseconds=1), 1000)
    return UUID(int=milliseconds << 80 | 7 << 76 | rest * 4096 // 1000 << 64)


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


def parse_labels(texts: Sequence[str]) -> dict[str, str]:
    """Each text is `name=value`, or several of them with commas or spaces between."""
    labels: dict[str, str] = {}
    for text in texts:
        # Split only after the first name, which may hold spaces.
        name, equals, rest = checked_text(text, "label", 2000).partition("=")
        first, *others = _NEXT_LABEL.split(rest)
        for pair in (name + equals + first, *others):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not (name and equals):
                raise Invalid("label", "write it as name=value, such as customer=acme")
            if labels.setdefault(name, value) != value:
                raise Invalid("label", f"{name} is given twice, and a run has one value for it")
    return labels


@dataclass(frozen=True)
class RunSearch:
    """Criteria as a person types them. `text` is an id, a key or a flow. Times are of a run's start."""

    text: str | None = None
    flow: str | None = None
    key: str | None = None
    status: str | None = None
    workspace: str | None = None
    label: Sequence[str] = ()
    since: str | None = None
    before: str | None = None

    def narrow(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        for field in ("flow", "key", "workspace"):
            if given := getattr(self, field):
                runs = runs.filter(**{field: checked_text(given, field)})
        if self.text:
            runs = runs.filter(named(self.text) | Q(flow=self.text))
        if self.status:
            if self.status.strip().lower() not in Status.values:
                raise Invalid("status", f"choose one of {', '.join(Status.values)}")
            runs = runs.filter(status=self.status.strip().lower())
        if self.label:
            runs = runs.filter(labels__isnull=False, labels__contains=parse_labels(self.label))
        if self.since:
            runs = runs.filter(id__gte=first_id(parse_past(self.since, "since")))
        if self.before:
            runs = runs.filter(id__lt=first_id(parse_past(self.before, "before")))
        return runs


def named(text: str) -> Q:
    """The run with this id or key."""
    checked_text(text, "run")
    try:
        return Q(id=UUID(text)) | Q(key=text)
    except ValueError:
        return Q(key=text)
