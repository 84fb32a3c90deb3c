"""Durations as people write them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated

from django.utils import timezone
from pydantic import BeforeValidator, TypeAdapter

from recovery.errors import Invalid

Duration = timedelta | str | int | float

LONGEST = timedelta(days=36_525)
_OFFSET_LIMIT = timedelta(hours=16)
_HELP = 'write a duration such as "90s", "1h30m", "2 days" or "PT1H"'
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\.?(?:[\s,]|and\b)*")
_ISO = TypeAdapter(timedelta)


def parse_duration(value: Duration, field: str = "duration") -> timedelta:
    """Read a duration. A bare number counts seconds."""
    try:
        if isinstance(value, str):
            length = _read(value.strip().lower())
        elif isinstance(value, int | float) and not isinstance(value, bool):
            length = timedelta(seconds=value)
        elif isinstance(value, timedelta):
            length = value
        else:
            raise ValueError(_HELP)
    except OverflowError:
        length = timedelta.max
    except ValueError as error:
        raise Invalid(field, str(error)) from None
    if length < timedelta(0):
        raise Invalid(field, "a duration cannot be negative")
    if length > LONGEST:
        raise Invalid(field, "a duration can be at most 100 years")
    return length


def _read(text: str) -> timedelta:
    if len(text) > 100:
        raise ValueError(_HELP)
    if re.search(r"\d\s*(months?|mos?|years?|yrs?|y)\b|^p[\d.w]*[ym]", text):
        raise ValueError("months and years vary in length: count days instead")
    if re.fullmatch(_NUMBER, text):
        return timedelta(seconds=float(text))
    if text.startswith("p"):
        try:
            return _ISO.validate_python(text.upper())
        except ValueError:
            raise ValueError(_HELP) from None
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(_HELP)
    return timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in parts))


def parse_moment(value: Duration | datetime, field: str) -> datetime:
    """An aware time as given, or the time that is a duration from now."""
    if not isinstance(value, datetime):
        return timezone.now() + parse_duration(value, field)
    if timezone.is_naive(value):
        raise Invalid(field, "this time has no time zone: add one, such as tzinfo=datetime.UTC")
    if abs(value - timezone.now()) > LONGEST:
        raise Invalid(field, "a time can be at most 100 years away")
    return storable_moment(value)


def storable_moment(at: datetime) -> datetime:
    """The same aware time, in UTC if PostgreSQL would refuse its offset. One past the calendar is its end."""
    at = min(max(at, datetime.min.replace(tzinfo=UTC)), datetime.max.replace(tzinfo=UTC))
    offset = at.utcoffset() or timedelta(0)
    return at.astimezone(UTC) if abs(offset) >= _OFFSET_LIMIT or offset.microseconds else at


# For settings and request bodies.
Span = Annotated[timedelta, BeforeValidator(lambda value: parse_duration(value))]


# Up to so many seconds: the two units, the seconds in the smaller, and how many of those make the larger.
_SHOWN_IN = {3599.5: ("min", "s", 1, 60), 86_370: ("h", "min", 60, 60), math.inf: ("d", "h", 3600, 24)}


def span(length: timedelta) -> str:
    """A length of time in its two largest units."""
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    large, small, size, parts = next(units for below, units in _SHOWN_IN.items() if seconds < below)
    whole, rest = divmod(round(seconds / size), parts)
    return f"{whole:,} {large}" + (f" {rest} {small}" if rest else "")


def format_moment(at: datetime, zone: tzinfo | None = None) -> str:
    """By default in the reader's time zone on a page of the admin, and elsewhere in the deployment's."""
    with suppress(OverflowError):  # the calendar's first or last day
        at = timezone.localtime(at, zone)
    return at.strftime("%Y-%m-%d %H:%M:%S %Z")
