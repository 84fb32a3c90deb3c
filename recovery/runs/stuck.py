"""Flows whose body does not end: it swallows the halt that parks it, or it spins."""

import sys
import time
from types import FrameType

from recovery.runs.blocks import STUCK_FLOW
from recovery.runs.halts import Diverged
from recovery.runs.history import Lease
from recovery.runs.module_origins import is_bides, is_library

# A loop over a list may swallow a halt for each item and still end, and then its run parks as it should.
_FEW, _SECONDS, _MOST = 3, 5, 20_000


def project_line(frame: FrameType | None) -> tuple[str, int]:
    """The project's innermost file and line in the stack of `frame`. Empty if it has none."""
    while frame and (
        is_bides(frame.f_code.co_filename)
        or is_library(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)
    ):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def stuck_halt(lease: Lease, did: str, frame: FrameType | None, advice: str) -> Diverged:
    file, line = project_line(frame)
    place = f"{file}:{line}" if file else "an unknown line"
    return Diverged(f"The flow's body {did}, at {place}. {advice}", STUCK_FLOW, lease.run_id, {"at": place})


def swallows_halts(lease: Lease) -> Diverged:
    return stuck_halt(
        lease,
        "keeps catching the exception with which Bide parks it",
        sys._getframe(),
        "Write `except Exception:` in place of a bare `except:` or `except BaseException:`.",
    )


class SwallowedHalts:
    _count, _since = 0, 0.0

    def is_endless(self) -> bool:
        """Count one more."""
        self._count += 1
        self._since = self._since or time.monotonic()
        return self._count > _MOST or (self._count > _FEW and time.monotonic() > self._since + _SECONDS)
