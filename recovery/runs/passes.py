"""One pass of a flow's function over its run's history, from the top."""

import re
from functools import partial
from typing import Any

from recovery.base.shutdown import is_interrupt
from recovery.encryption import WrongKey
from recovery.errors import Invalid, Misuse, StepFailed, message
from recovery.runs import halts
from recovery.runs.branch import Branch
from recovery.runs.connections import LentConnections
from recovery.runs.context import isolated_context
from recovery.runs.definitions import FLOWS
from recovery.runs.event_loop import run_body
from recovery.runs.fibers import Ending, new_fiber
from recovery.runs.monitor import unmonitored
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replay import Replay
from recovery.values import Codec
from recovery.values.secrets import MET_SECRETS

_NOT_AWAITABLE = re.compile(r"can't be used in 'await' expression|object can't be awaited")


class Pass:
    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.ending: Ending | None = None  # the flow's result as JSON text, or its error
        self.arguments: dict[str, Any] = {}
        self._has_begun = False

    @property
    def secrets(self) -> list[str]:
        """What to mask in the flow's error. Release 0.1 may have saved its input's secrets as plain text."""
        self.replay.met_secrets.add(self.arguments)
        return self.replay.met_secrets.texts

    def advance(self) -> None:
        """Run the flow until it has ended, or every branch waits for the outside."""
        replay, lent = self.replay, LentConnections()
        try:
            if not self._has_begun:
                self._begin()
            replay.advance(until=lambda: self.ending is not None)
        finally:
            left_open = lent.take_back("The flow's body")
        if self.ending is None:
            return
        error = left_open if self.ending.error is None else self.ending.error
        if error is not None and is_interrupt(error) and not isinstance(error, StepFailed):
            raise error
        self.ending = Ending(self.ending.value, _explained(error))
        replay.before_ending("finished" if error is None else f"raised {type(error).__name__}")

    def unwind(self) -> None:
        """End the branches that are still suspended. Whatever they catch, they can make no call."""
        if self.replay.scheduler.fibers:
            lent = LentConnections()
            try:
                self.replay.scheduler.unwind()
            finally:
                lent.take_back("The flow's body")

    def _begin(self) -> None:
        replay, lease, context = self.replay, self.replay.lease, isolated_context()
        self._has_begun, flow = True, FLOWS.get(lease.flow)
        if flow is None:
            raise halts.CodeMismatch(f"No flow is named {lease.flow}. Is its module listed in BIDE_FLOWS?")
        context.run(MET_SECRETS.set, replay.met_secrets)
        try:
            arguments, codec = context.run(flow.input.decode, lease.input, "input"), flow.result
        except WrongKey as missing:
            raise halts.WorkerError(str(missing)) from None
        except (Invalid, Misuse) as refusal:
            raise halts.CodeMismatch(f"Its saved input no longer fits {lease.flow} ({refusal}).") from None
        self.arguments = arguments

        def body() -> str:
            return self._encoded(run_body(replay, partial(flow, **arguments)), codec)

        replay.scheduler.start([new_fiber(Branch(replay), body, self._ended, context=context)])

    @unmonitored
    def _encoded(self, result: Any, codec: Codec) -> str:
        text, changes = codec.encode_result(result)
        for change in changes:
            self.replay.warnings.add(RunWarning("converted", f"The flow {self.replay.lease.flow}: {change}"))
        return text

    def _ended(self, ending: Ending) -> None:
        self.ending = ending


def _explained(error: BaseException | None) -> BaseException | None:
    if type(error) is TypeError and _NOT_AWAITABLE.search(message(error)):
        said = (
            f"The flow awaited something that is not awaitable ({error}). Await a step or a call of "
            "Bide's through its twin, as in `await bide.now.aio()`. Call any other function without `await`."
        )
        return Misuse(said).with_traceback(error.__traceback__)
    return error
