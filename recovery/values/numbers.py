"""Numbers in JSON that a user kept. Until its annotation is known, one may be a float or a `Decimal`."""

import json
import math
import re
from typing import Any
from uuid import uuid4

from recovery.values.parts import replaced

_MOST_DIGITS = 100


class _FloatWithDigits(float):
    """A float that remembers its digits. pydantic makes a `Decimal` from a float's `str`."""

    __slots__ = ("digits",)
    digits: str

    def __str__(self) -> str:
        return self.digits


def _number(digits: str) -> float:
    if repr(number := float(digits)) == digits:
        return number
    kept = _FloatWithDigits(number)
    kept.digits = digits
    return kept


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, except that the `str` of each float is the number as it was written."""
    return json.loads(text, parse_float=_number)


def as_written(data: Any) -> str | None:
    """What `parse_json` gave, as JSON with the digits that it read. None if floats would do as well."""
    mark = uuid4().hex

    def marked(item: Any) -> Any:
        is_kept = type(item) is _FloatWithDigits and math.isfinite(item) and len(item.digits) <= _MOST_DIGITS
        return mark + item.digits if is_kept else item

    if (changed := replaced(data, marked)) is data:
        return None
    return re.sub(f'"{mark}([^"]+)"', r"\1", json.dumps(changed, separators=(",", ":"), ensure_ascii=False))


def with_plain_floats(value: Any) -> Any:
    """The value with a built-in float for each number that no annotation made a `Decimal`."""
    return replaced(value, lambda item: float(item) if type(item) is _FloatWithDigits else item)
