"""A digest of a function as it was defined, whatever its file holds by now."""

from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from recovery.values import digest

_DEPTH = 5


def fingerprint(function: Any) -> str:
    """A digest of the function's code, and of the functions and constants that it closes over."""
    return digest(repr(_parts(function, _DEPTH)))[:12]


def _parts(value: Any, depth: int) -> Any:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, [_parts(constant, depth) for constant in value.co_consts]]
    if isinstance(value, FunctionType) and depth:
        held = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable is not yet set
                held.append(cell.cell_contents)
        return [_parts(value.__code__, depth), [_parts(item, depth - 1) for item in held]]
    if isinstance(value, tuple):
        return [_parts(item, depth) for item in value]
    return value if type(value) in (str, bytes, int, float, bool) else None
