"""Flows whose body does not end: it swallows the halt that parks it, or it spins."""

import sys
import time
from collections.abc import Callable
from contextvars import Context
from types import FrameType
from typing import NoReturn, TypeVar

from greenlet import getcurrent, greenlet

from recovery.runs.blocks import STUCK_FLOW
from recovery.runs.halts import Diverged, Halt
from recovery.runs.history import Lease
from recovery.runs.module_origins import is_bides, is_library

T = TypeVar("T")

# A loop over a list may swallow a halt for each item and still end, and then its run parks as it should.
_FEW, _SECONDS, _MOST = 3, 5, 20_000
# Python would throw an exception into one that it collects, and the flow would swallow that too.
_abandoned: list[greenlet] = []


def stuck_halt(lease: Lease, did: str, frame: FrameType | None, advice: str) -> Diverged:
    """Block the run, naming the project's innermost line in the stack of `frame`."""
    while frame and (
        is_bides(frame.f_code.co_filename)
        or is_library(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)
    ):
        frame = frame.f_back
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
    return Diverged(f"The flow's body {did}, at {place}. {advice}", STUCK_FLOW, lease.run_id, {"at": place})


class SwallowedHalts:
    """Runs one pass on a stack of its own, which it abandons if the flow keeps swallowing its halts."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._count, self._since = lease, 0, 0.0
        self._caller: greenlet | None = None

    def run(self, context: Context, function: Callable[[], T]) -> T:
        self._caller, profiler = getcurrent(), sys.getprofile()
        body = greenlet(function)
        body.gr_context = context
        try:
            result: T = body.switch()
            return result
        finally:
            if not body.dead:
                _abandoned.append(body)
                sys.setprofile(profiler)

    def raise_again(self, halt: Halt, *, ends_pass: bool) -> NoReturn:
        """Raise a halt that the flow has swallowed. One that `ends_pass` has its own reason to give."""
        self._count += 1
        self._lease.activity.made_a_call()
        self._since = self._since or time.monotonic()
        endless = self._count > _MOST or (self._count > _FEW and time.monotonic() > self._since + _SECONDS)
        if endless and self._caller:
            self._caller.throw(halt if ends_pass else self._stuck())
        raise halt.with_traceback(None)

    def _stuck(self) -> Diverged:
        return stuck_halt(
            self._lease,
            "keeps catching the exception with which Bide parks it",
            sys._getframe(),
            "Write `except Exception:` in place of a bare `except:` or `except BaseException:`.",
        )
