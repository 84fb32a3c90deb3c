"""Kinds of trouble. The dashboard counts a kind's rows, and their list shows the same through a filter."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from recovery.admin.pages import list_url
from recovery.base.durations import parse_duration
from recovery.errors import Invalid

PARAMETER = "alarm"
USUAL_PERIOD = "24 hours"
ALARMS: defaultdict[type[Model], dict[str, "Alarm"]] = defaultdict(dict)


@dataclass(frozen=True)
class Alarm:
    """In `label`, "run|runs" is the singular and the plural.

    A failure that is over counts for a period after it `ended`, which names a column. Others count while
    they last.
    """

    model: type[Model]
    name: str
    label: str
    tone: str
    condition: Callable[[], Q]
    ended: str = ""

    def __post_init__(self) -> None:
        ALARMS[self.model][self.name] = self

    def rows(self, period: str) -> Q:
        if not self.ended:
            return self.condition()
        return self.condition() & Q(**{f"{self.ended}__gte": timezone.now() - parse_duration(period)})

    def words(self, period: str, count: int = 0) -> str:
        return inflect(self.label, count) + (f" in the last {period}" if self.ended else "")

    def value(self, period: str) -> str:
        return f"{self.name} {period}" if self.ended else self.name

    def url(self, period: str) -> str:
        return list_url(self.model, **{PARAMETER: self.value(period)})


def inflect(label: str, count: int) -> str:
    return " ".join(word.split("|")[0 if count == 1 else -1] for word in label.split())


class AlarmFilter(admin.SimpleListFilter):
    title = "need of attention"
    parameter_name = PARAMETER

    def __init__(self, request: HttpRequest, params: Any, model: type[Model], model_admin: Any) -> None:
        name, _, period = request.GET.get(PARAMETER, "").partition(" ")
        self._alarms, self._period = ALARMS.get(model, {}), USUAL_PERIOD
        self._chosen = self._alarms.get(name)
        with suppress(Invalid):
            self._period = period if parse_duration(period) else USUAL_PERIOD
        super().__init__(request, params, model, model_admin)

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        period = self._period
        return [(alarm.value(period), alarm.words(period).capitalize()) for alarm in self._alarms.values()]

    @property
    def chosen(self) -> str:
        return self._chosen.words(self._period) if self._chosen else ""

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() and not self._chosen:
            raise IncorrectLookupParameters
        return queryset.filter(self._chosen.rows(self._period)) if self._chosen else queryset
