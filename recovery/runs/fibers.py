"""Running a flow's code in a fiber, with a context of its own and under the monitor."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple

from recovery.runs import halts
from recovery.runs.branch import BRANCH, Branch
from recovery.runs.context import CURRENT_RUN, FLOW_LOOP, isolated_context
from recovery.runs.monitor import monitored
from recovery.runs.scheduler import Fiber


class Ending(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def new_fiber(
    branch: Branch,
    function: Callable[[], Any],
    ended: Callable[[Ending], object],
    starter: Fiber | None = None,
    context: Context | None = None,
) -> Fiber:
    """A fiber that calls the function, and then `ended` unless it has been halted.

    Its context is a copy of the one given, or else of its starter's, or else of the current one.
    """
    replay = branch.replay

    def call() -> Ending:
        try:
            with monitored():
                return Ending(function())
        except halts.Halt:
            raise
        except BaseException as error:
            return Ending(error=error)

    def run() -> None:
        BRANCH.set(branch)
        CURRENT_RUN.set(replay.lease)
        FLOW_LOOP.set(None)
        try:
            ending = call()
            if not replay.scheduler.current.halted:
                replay.raise_if_aborted()
                ended(ending)
        except halts.Parked:
            pass
        except halts.Halt as halt:
            replay.aborted = replay.aborted or halt

    if context is None and starter is not None:
        context = starter.gr_context
    return Fiber(run, isolated_context(context), starter)
