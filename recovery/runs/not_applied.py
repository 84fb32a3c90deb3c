"""Which errors may stand for `NotApplied`. One that a lost reply can raise proves nothing."""

import re

from recovery.errors import Invalid
from recovery.runs.definitions import ErrorTypes, error_types

_TIMEOUT = re.compile(r"time_?d?out|deadlineexceeded", re.IGNORECASE)
_LOST_REPLY = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError)


def _with_subclasses(kind: type[BaseException]) -> list[type]:
    return [kind, *(found for below in kind.__subclasses__() for found in _with_subclasses(below))]


def checked_proofs(given: ErrorTypes) -> tuple[type[BaseException], ...]:
    """Libraries have timeouts of their own that are no `TimeoutError`, so those are known by their names."""
    kinds = error_types(given, "not_applied")
    for kind in kinds:
        related = [*kind.__mro__, *_with_subclasses(kind)]
        if not issubclass(kind, Exception) or any(
            _TIMEOUT.search(one.__name__) or one in _LOST_REPLY for one in related
        ):
            raise Invalid(
                "not_applied",
                f"{kind.__name__} can be a timeout or a lost reply, after which it may have happened. "
                "Name only the errors with which the provider refuses",
            )
    return kinds
