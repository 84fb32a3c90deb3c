"""Numbers in JSON that a user kept. Until its annotation is known, one may be a float or a `Decimal`."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from uuid import uuid4

from recovery.values.parts import parts, replaced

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


def parse_json(text: str | bytes, **options: Any) -> Any:
    """As `json.loads`, except that the `str` of each float is the number as it was written."""
    return json.loads(text, parse_float=_number, **options)


def dump_json(data: Any, **options: Any) -> str:
    """As `json.dumps`, except that what `parse_json` gave keeps the digits that it read."""
    return _dumped(data, **options) or json.dumps(data, ensure_ascii=False, **options)


def as_written(data: Any) -> str | None:
    """What `parse_json` gave, as JSON with the digits that it read. None if floats would do as well."""
    return _dumped(data, separators=(",", ":"))


def _dumped(data: Any, **options: Any) -> str | None:
    mark = uuid4().hex

    def marked(item: Any) -> Any:
        is_kept = type(item) is _FloatWithDigits and math.isfinite(item) and len(item.digits) <= _MOST_DIGITS
        return mark + item.digits if is_kept else item

    if (changed := replaced(data, marked)) is data:
        return None
    return re.sub(f'"{mark}([^"]+)"', r"\1", json.dumps(changed, ensure_ascii=False, **options))


def with_typed_digits(plain: str, given: Any) -> str:
    """The JSON that `given` was saved as, with each float spelt as it was typed. It reads back the same."""
    if not _holds_digits(given):
        return plain
    body = plain.rstrip()
    return (as_written(respelt(parse_json(body), given)) or body) + plain[len(body) :]


def _holds_digits(given: Any) -> bool:
    if type(given) is dict:
        return any(map(_holds_digits, given.values()))
    return any(map(_holds_digits, given)) if type(given) is list else type(given) is _FloatWithDigits


def respelt(saved: Any, given: Any) -> Any:
    """`saved`, with the typed digits of each float that `given` has in the same place."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return {name: respelt(item, given.get(name)) for name, item in saved.items()}
    if isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        return list(map(respelt, saved, given))
    return given if isinstance(saved, float) and type(given) is _FloatWithDigits and saved == given else saved


def with_plain_floats(value: Any) -> Any:
    """The value with a built-in float for each number that no annotation made a `Decimal`."""
    return replaced(value, lambda item: float(item) if type(item) is _FloatWithDigits else item)


def floats_in(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    for part in (parts(value) or {}).values():
        yield from floats_in(part)


def is_rounded(number: float) -> bool:
    """Whether a float from `parse_json` has another value than was written. 19.90 has not."""
    try:
        return type(number) is _FloatWithDigits and Decimal(number.digits) != Decimal(repr(number))
    except ArithmeticError:  # an exponent beyond even a Decimal
        return True
