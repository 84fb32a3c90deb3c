"""Business hours. This module can be imported before Django is set up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from recovery.base.durations import Duration, parse_duration
from recovery.base.time_zones import zone_name
from recovery.errors import Invalid

_FIELD = "business_hours"
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_TO = r"\s*(?:[-\u2013\u2014]|\bto\b)\s*"
_CLOCK = re.compile(r"(\d{1,2})(?:[:.](\d\d))?\s*([ap]m)?")
_LONG_UNITS = re.compile(r"(\d*\.?\d+)\s*([dw])")
_FARTHEST_DAYS = 3660
_NOON = timedelta(hours=12)
_EARLIEST_MORNING = timedelta(hours=6)  # a day that opens before this, with no am or pm, may mean pm

_Window = tuple[timedelta, timedelta]


@dataclass(frozen=True)
class BusinessHours:
    """When a task's clocks run. A duration's days are working days, and its weeks working weeks."""

    time_zone: str
    hours: str = "09:00-17:00"
    days: str = "Mon-Fri"
    holidays: Sequence[date | str] = ()

    def __post_init__(self) -> None:
        _ = self.zone, self._window, self._weekdays, self._closed

    @cached_property
    def zone(self) -> ZoneInfo:
        name = str(self.time_zone).strip().replace(" ", "_")
        try:
            return ZoneInfo(name)
        except (LookupError, ValueError, OSError):
            if known := zone_name(name):
                return ZoneInfo(known)
        raise Invalid(_FIELD, f'{name[:60]!r} is not a time zone such as "Europe/Berlin"')

    @cached_property
    def _window(self) -> _Window:
        return _readings(self.hours)[0]

    @property
    def ambiguity(self) -> str:
        """A warning if the hours have two readings, and otherwise empty."""
        taken, *others = (f'"{_spelt(opens)}-{_spelt(closes)}"' for opens, closes in _readings(self.hours))
        if not others:
            return ""
        return f"The business hours {self.hours!r} are taken as {taken}. Write that, or else {others[0]}."

    @cached_property
    def _weekdays(self) -> set[int]:
        found: set[int] = set()
        for part in re.split(r"[,;\s]+", re.sub(_TO, "-", str(self.days).strip().lower())):
            first, _, last = part.partition("-")
            start, end = _weekday(first), _weekday(last or first)
            found.update((start + step) % 7 for step in range((end - start) % 7 + 1))
        return found

    @cached_property
    def _closed(self) -> set[date]:
        try:
            return {date.fromisoformat(str(day).strip()[:10]) for day in self.holidays}
        except (ValueError, TypeError):
            raise Invalid(_FIELD, 'list the holidays as dates, as in ["2030-12-25"]') from None

    def as_json(self) -> dict[str, Any]:
        holidays = sorted(day.isoformat() for day in self._closed)
        return {"time_zone": self.zone.key, "hours": self.hours, "days": self.days, "holidays": holidays}

    def length(self, duration: Duration, field: str) -> timedelta:
        """The working time that a duration stands for."""
        length, day = parse_duration(duration, field), self._window[1] - self._window[0]
        for number, unit in _LONG_UNITS.findall(duration.lower()) if isinstance(duration, str) else ():
            calendar_days, working_days = (1, 1) if unit == "d" else (7, len(self._weekdays))
            length += float(number) * (working_days * day - timedelta(days=calendar_days))
        return length

    def after(self, start: datetime, length: timedelta) -> datetime:
        """The moment when this much working time has passed."""
        first = start.astimezone(self.zone).date()
        for day in (first + timedelta(days=count) for count in range(_FARTHEST_DAYS)):
            if day.weekday() not in self._weekdays or day in self._closed:
                continue
            # Added on the wall clock, then compared in UTC, since a day may have 23 or 25 hours.
            midnight = datetime.combine(day, time(), self.zone)
            opens, closes = ((midnight + offset).astimezone(UTC) for offset in self._window)
            opens = max(opens, start)
            if opens < closes:
                if length <= closes - opens:
                    return opens + length
                length -= closes - opens
        raise Invalid(_FIELD, "a time counted in business hours can be at most 10 years away")


class _Clock(NamedTuple):
    at: timedelta
    suffix: str | None  # am or pm
    may_be_pm: bool  # it is from 1 to 11, with neither a suffix nor a leading zero


def _readings(hours: str) -> list[_Window]:
    """What the hours may mean. Where there are two, the first takes a time with no suffix as it stands."""
    ends = [_clock(part) for part in re.split(_TO, str(hours).strip().lower())]
    if len(ends) != 2 or not ends[0].at < ends[1].at <= timedelta(days=1):
        raise Invalid(_FIELD, 'write the hours within one day, the earlier first, as in "09:00-17:00"')
    opens, closes = ends
    literal, is_early = (opens.at, closes.at), opens.at < _EARLIEST_MORNING
    if opens.may_be_pm and closes.suffix == "pm" and opens.at + _NOON < closes.at:
        shared = (opens.at + _NOON, closes.at)
        return [shared] if is_early else [literal, shared]  # 1-5pm, or else 8-9pm
    if opens.may_be_pm and closes.may_be_pm and is_early:  # 1-5
        return [literal, (opens.at + _NOON, closes.at + _NOON)]
    if opens.suffix == "am" and closes.may_be_pm:  # 7am-9
        return [literal, (opens.at, closes.at + _NOON)]
    return [literal]


def _spelt(at: timedelta) -> str:
    return f"{at.seconds // 3600:02}:{at.seconds // 60 % 60:02}"


def _clock(text: str) -> _Clock:
    match = _CLOCK.fullmatch(text)
    if match is None or int(match[2] or 0) > 59:
        raise Invalid(_FIELD, 'write the hours as in "09:00-17:00"')
    hour = int(match[1]) % 12 + 12 * (match[3] == "pm") if match[3] else int(match[1])
    may_be_pm = not match[3] and not text.startswith("0") and hour < 12
    return _Clock(timedelta(hours=hour, minutes=int(match[2] or 0)), match[3], may_be_pm)


def _weekday(text: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(text) > 1 and name.startswith(text):
            return number
    raise Invalid(_FIELD, 'write the days as in "Mon-Fri" or "Mon, Wed, Fri"')
