"""The period of an export, from dates as people type them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from django.utils import timezone
from django.utils.dates import MONTHS
from django.utils.translation import gettext as _, override

from recovery.base.durations import parse_duration, storable_moment
from recovery.base.time_zones import zone_name
from recovery.errors import Invalid

_DAY = timedelta(days=1)
_EITHER_ORDER = re.compile(r"(\d\d?)[-/](\d\d?)[-/](\d{4})")
_YEARS = range(1900, 9000)


@dataclass(frozen=True)
class Period:
    start: datetime
    end: datetime  # the first moment after it
    zone: tzinfo

    @property
    def first_day(self) -> date:
        return self.start.astimezone(self.zone).date()

    @property
    def last_day(self) -> date:
        return (self.end.astimezone(self.zone) - timedelta.resolution).date()


def parse_period(since: str, until: str | None = None, time_zone: str | None = None) -> Period:
    """Both days are included, and `until` is today unless given. The zone is the deployment's by default."""
    zone = _zone((time_zone or "").strip())
    start = _bounds(since, "since", zone)[0]
    end = _bounds((until or "").strip() or "today", "until", zone)[1]
    if end <= start and (until or "").strip():
        raise Invalid("until", _("The last day cannot be before the first."))
    return Period(start, max(end, start + timedelta.resolution), zone)


def quarter_of(day: date) -> tuple[date, date]:
    return _months(day.year, day.month - (day.month - 1) % 3, 3)


def _zone(name: str) -> tzinfo:
    if not name:
        return timezone.get_default_timezone()
    if known := zone_name(name):
        return ZoneInfo(known)
    raise Invalid("time_zone", _("Name a time zone such as Europe/Berlin or UTC."))


def _bounds(typed: str, field: str, zone: tzinfo) -> tuple[datetime, datetime]:
    """The first moment of what the text names, and the first after it. A time has no length."""
    text = " ".join(typed[:100].lower().split())
    if _is_ambiguous(text):
        raise Invalid(field, _("The day and the month could be either way round. Write it as 2026-03-31."))
    with suppress(ValueError, OverflowError):
        if days := _days(text, timezone.localdate(timezone=zone)):
            start, end = (datetime.combine(day, time.min, zone) for day in (days[0], days[1] + _DAY))
        else:
            start = end = _moment(text, zone)
        if start.year in _YEARS:
            return storable_moment(start), storable_moment(end)
    raise Invalid(field, _("Write a date such as 2026-03-31 or 31.03.2026."))


def _is_ambiguous(text: str) -> bool:
    found = _EITHER_ORDER.fullmatch(text)
    return found is not None and int(found[1]) != int(found[2]) and max(int(found[1]), int(found[2])) <= 12


def _moment(text: str, zone: tzinfo) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d[ t]\d", text):
        at = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        return at if timezone.is_aware(at) else at.replace(tzinfo=zone)
    if re.search("[a-z]", length := text.removesuffix("ago")):
        with suppress(Invalid):
            return timezone.now() - parse_duration(length)
    raise ValueError(text)


def _days(text: str, today: date) -> tuple[date, date] | None:
    """The first and last day of a day, a month, a quarter or a year."""
    if text in ("today", "yesterday"):
        day = today - _DAY * (text == "yesterday")
        return day, day
    if found := re.fullmatch(r"(\d{4})[ -]?q([1-4])|q([1-4])[ /-]?(\d{4})", text):
        return _months(int(found[1] or found[4]), int(found[2] or found[3]) * 3 - 2, 3)
    if found := re.fullmatch(r"(\d{4})(?:[-/](\d\d?))?", text):
        return _months(int(found[1]), int(found[2] or 1), 1 if found[2] else 12)
    if found := re.fullmatch(r"([^\W\d]+)\.? (\d{4})", text):
        return _months(int(found[2]), _month(found[1]), 1)
    one = _day(text)
    return (one, one) if one else None


def _day(text: str) -> date | None:
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text) or re.fullmatch(
        r"(\d{4})(\d\d)(\d\d)", text
    ):
        return date(*map(int, found.groups()))
    if found := re.fullmatch(r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})", text):
        return date(*map(int, reversed(found.groups())))
    if found := _EITHER_ORDER.fullmatch(text):
        one, other, year = map(int, found.groups())
        return date(year, min(one, other), max(one, other))
    if found := re.fullmatch(r"(\d\d?)(?:\.|st|nd|rd|th)?[ -]([^\W\d]+)[.,]?[ -](\d{4})", text):
        return date(int(found[3]), _month(found[2]), int(found[1]))
    if found := re.fullmatch(r"([^\W\d]+)\.? (\d\d?)(?:st|nd|rd|th)?,? (\d{4})", text):
        return date(int(found[3]), _month(found[1]), int(found[2]))
    return None


def _month(word: str) -> int:
    """A month's name or its beginning, in the reader's language or in English."""
    names = [(number, str(name)) for number, name in MONTHS.items()]
    with override("en"):
        names += [(number, str(name)) for number, name in MONTHS.items()]
    (number,) = {number for number, name in names if len(word) >= 3 and name.lower().startswith(word)}
    return number


def _months(year: int, first: int, count: int) -> tuple[date, date]:
    years, month = divmod(first - 1 + count, 12)
    return date(year, first, 1), date(year + years, month + 1, 1) - _DAY
