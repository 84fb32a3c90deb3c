"""Row ids."""

import os
import time
from array import array
from datetime import UTC, datetime, timedelta
from uuid import UUID

from recovery.errors import NotFound

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_words: list[int] = []
os.register_at_fork(after_in_child=_words.clear)


def _random_word() -> int:
    """Read many at a time, since each read from the system hands the GIL to another thread."""
    try:
        return _words.pop()
    except IndexError:
        first, *others = array("Q", os.urandom(2048))
        _words.extend(others)
        return first


def new_id() -> UUID:
    """A version 7 UUID. Ids sort by time, so indexes grow at one end and lists page by id."""
    milliseconds, rest = divmod(time.time_ns(), 1_000_000)
    fraction = rest * 4096 // 1_000_000
    random = _random_word() >> 2
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | random)


def first_id(at: datetime, shift: timedelta = timedelta(0)) -> UUID:
    """The lowest id that a row made at `at + shift` or later can have."""
    milliseconds, rest = divmod(max(at - _EPOCH + shift, timedelta(0)) // timedelta(microseconds=1), 1000)
    return UUID(int=milliseconds << 80 | 7 << 76 | rest * 4096 // 1000 << 64)


def time_of(id: UUID) -> datetime:
    return _EPOCH + timedelta(milliseconds=id.int >> 80)


def parse_id(value: UUID | str, noun: str) -> UUID:
    try:
        return UUID(str(value).strip())
    except ValueError:
        raise NotFound(f"There is no such {noun}: its id is a UUID.") from None
