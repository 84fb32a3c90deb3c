"""The dashboard's figures. Each counts exactly the rows that its link lists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import Model
from django.http import HttpRequest

from recovery.admin.alarms import Alarm, inflect
from recovery.admin.counts import capped_count, visible
from recovery.admin.pages import list_url

_MOST_ALARMING = 1000  # an alarm's rows are dearer to find, and its list counts further


@dataclass(frozen=True)
class Figure:
    label: str
    count: int | str
    url: str
    tone: str = ""


@dataclass(frozen=True)
class Figures:
    title: str
    figures: list[Figure]
    note: str = ""
    template = "bide/admin/figures.html"


def count(request: HttpRequest, model: type[Model], label: str, tone: str = "", **lookups: Any) -> Figure:
    """Count rows, and link to the same lookups. In `label`, "run|runs" is the singular and the plural."""
    rows = visible(request, model)
    if rows is None:
        return Figure(label, 0, "")
    found = capped_count(rows.filter(**lookups))
    return Figure(inflect(label, found), found, list_url(model, **lookups), tone)


def count_alarm(request: HttpRequest, alarm: Alarm, period: str) -> Figure:
    rows = visible(request, alarm.model)
    found = 0 if rows is None else capped_count(rows.filter(alarm.rows(period)), _MOST_ALARMING)
    return Figure(alarm.words(period, found), found, alarm.url(period), alarm.tone)


def counted_already(found: list[Figure], alarm: Alarm, period: str = "") -> Figure:
    """An alarm's figure under its short name, without counting it a second time."""
    url = alarm.url(period)
    return Figure(alarm.name, next((one.count for one in found if one.url == url), 0), url, alarm.tone)


# What an app that may be left out adds to the dashboard. Each is shown to those who may see the model's list.
PANELS: dict[type[Model], Callable[[HttpRequest, list[Figure]], Figures]] = {}  # given the alarms' figures
TROUBLES: dict[type[Model], Callable[[], str]] = {}  # a sentence about the whole deployment, or ""
