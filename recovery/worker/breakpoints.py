"""Passing over a `breakpoint()` that was left in a run's code, since nobody can type at a worker's pdb."""

import os
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

import structlog

from recovery.runs.context import CURRENT_RUN
from recovery.runs.monitor import unmonitored

log = structlog.get_logger(__name__)


class _Hook:
    # A property, since a method would be on the stack, and a debugger stops in the frame that called it.
    @property
    def __call__(self) -> Callable[..., Any]:
        is_ours = CURRENT_RUN.get() is not None and not os.environ.get("PYTHONBREAKPOINT")
        return _pass_over if is_ours else sys.__breakpointhook__


def pass_over_breakpoints() -> None:
    """From now on, in this process and its forks. A debugger that has set its own hook keeps it."""
    if sys.breakpointhook is sys.__breakpointhook__:
        sys.breakpointhook = cast(Any, _Hook())


def _pass_over(*_: object, **__: object) -> None:
    caller = sys._getframe(1)
    _warn_once(caller.f_code.co_filename, caller.f_lineno)


@unmonitored
@lru_cache(maxsize=1000)
def _warn_once(file: str, line: int) -> None:
    log.warning(
        f"{file}:{line}: The worker passed over this breakpoint(), since it has no terminal. "
        "To stop in a flow, use `bide replay RUN`. For a remote debugger, set PYTHONBREAKPOINT."
    )
