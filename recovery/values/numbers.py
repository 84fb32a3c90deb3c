"""Numbers in JSON that a user kept. Until its annotation is known, one may be a float or a `Decimal`."""

import json
from typing import Any

from recovery.values.parts import replaced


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


def with_plain_floats(value: Any) -> Any:
    """The value with a built-in float for each number that no annotation made a `Decimal`."""
    return replaced(value, lambda item: float(item) if type(item) is _FloatWithDigits else item)
