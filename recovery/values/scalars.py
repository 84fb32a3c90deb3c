"""Values without parts whose JSON form loses something, each with an exact form of its own."""

import base64
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo


class Unkeepable(Exception):
    """A value has no exact form. The message says why."""


def _zone(moment: datetime | time) -> Any:
    """A name for a zone with rules, or else an offset in seconds and the name that it was given."""
    zone: Any = moment.tzinfo
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    if name := str(getattr(zone, "_filename", "")).partition("zoneinfo/")[2]:  # dateutil's
        return name
    # One of pytz's keeps its offset in arithmetic, as a fixed one does.
    offset = moment.utcoffset() if hasattr(zone, "localize") else zone.utcoffset(None)
    if offset is None:
        raise Unkeepable(f"its time zone, a {type(zone).__name__}, has no name: use zoneinfo.ZoneInfo")
    named = isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None)
    return [offset.total_seconds(), *([zone.tzname(None)] if named else [])]


def _tzinfo(zone: Any) -> tzinfo | None:
    if isinstance(zone, list):
        return timezone(timedelta(seconds=zone[0]), *zone[1:])
    return ZoneInfo(zone) if zone else None


def has_foreign_zone(value: Any) -> bool:
    """Whether its zone is another library's, which comes back as the standard library's equivalent."""
    known = ZoneInfo | timezone | TzInfo | None
    return isinstance(value, datetime | time) and not isinstance(value.tzinfo, known)


def _moment(cls: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    return (
        lambda value: [cls.isoformat(value.replace(tzinfo=None)), _zone(value), value.fold],
        lambda form: cls.fromisoformat(form[0]).replace(tzinfo=_tzinfo(form[1]), fold=form[2]),
    )


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


# How each is written and read. A subclass is written as the first of these that it is an instance of.
FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    str: (str.__str__, str),
    int: (int.__int__, int),
    float: (float.__repr__, float),
    complex: (complex.__repr__, complex),
    Decimal: (Decimal.__str__, Decimal),
    bytes: (_base64, base64.b64decode),
    bytearray: (_base64, lambda form: bytearray(base64.b64decode(form))),
    datetime: _moment(datetime),
    time: _moment(time),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda form: timedelta(*form)),
}


def exact_form(value: Any) -> tuple[type, Any] | None:
    """The type as which a value is kept, and JSON data that is the same only for the same value."""
    cls = type(value)
    if cls not in FORMS:
        found = [base for base in FORMS if isinstance(value, base)]
        if not found or isinstance(value, Enum | bool):
            return None
        cls = found[0]
    return cls, FORMS[cls][0](value)
