"""The project's own frames behind a call or an error, joined across the fibers of a pass."""

import sys
import traceback
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import NamedTuple

from greenlet import getcurrent

from recovery.runs.module_origins import is_bides, is_library
from recovery.runs.scheduler import Fiber


class Place(NamedTuple):
    frame: FrameType
    instruction: int
    line: int

    @property
    def file(self) -> str:
        return self.frame.f_code.co_filename


Stack = tuple[Place, ...]  # outermost first

# Where an async flow made the call that this fiber runs. The fiber's own stack has none of its frames.
AWAITED_AT: ContextVar[Stack] = ContextVar("bide_awaited_at", default=())


def _is_projects(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (is_bides(file) or is_library(str(frame.f_globals.get("__name__")), file))


def _places(frame: FrameType | None) -> Stack:
    found = [Place(one, one.f_lasti, line) for one, line in traceback.walk_stack(frame)] if frame else []
    return tuple(place for place in reversed(found) if _is_projects(place.frame))


def current_stack() -> Stack:
    """The calling fiber's frames, after those of the fibers that started it. Empty outside a fiber."""
    fiber = getcurrent()
    if not isinstance(fiber, Fiber):
        return ()
    stack, starter = _places(sys._getframe()), fiber.starter
    while starter is not None:
        stack, starter = _places(starter.gr_frame) + stack, starter.starter
    return AWAITED_AT.get() + stack


def stack_of(error: BaseException) -> Stack:
    found, entry = [], error.__traceback__
    while entry:
        if _is_projects(entry.tb_frame):
            found.append(Place(entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    return tuple(found)


def as_traceback(stack: Stack) -> TracebackType | None:
    entry = None
    for place in reversed(stack):
        entry = TracebackType(entry, *place)
    return entry
