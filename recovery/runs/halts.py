"""Halts: the control-flow exceptions that end a pass of a flow early."""

from collections.abc import Mapping, Sequence
from typing import Any

from recovery.claims.recovery_actions import ActionKind


class Halt(BaseException):
    """Unwinds a flow. `except Exception` misses it, and if it is swallowed, the next call halts again."""


class Parked(Halt):
    """The branch is being unwound: its pass is over, or it has lost a race."""


class LeaseLost(Halt):
    """The lease is no longer this worker's."""


class HistoryChanged(Halt):
    """The saved history has moved on: load it and replay."""


class LateClass(Halt):
    """The flow has loaded the class of an error that was raised earlier in this pass: restart the pass."""


class Drain(Halt):
    """The worker is stopping: requeue the run."""


class Contended(Halt):
    """A long transaction holds a lock that the pass needs: requeue the run, and free its thread."""


class CodeMismatch(Halt):
    """The code no longer fits the history."""


class WorkerError(CodeMismatch):
    """Bide itself cannot go on, as when it lacks a key. Another worker may be able to."""


class Diverged(Halt):
    """The pass has gone wrong as it would on any worker, so an operator must decide about `subject`."""

    def __init__(
        self,
        reason: str,
        action_kind: ActionKind,
        subject: object,
        evidence: Mapping[str, Any],
        resolutions: Sequence[str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.action_kind, self.subject = action_kind, subject
        self.evidence, self.resolutions = evidence, resolutions


class Fatal(Halt):
    """The run fails, whatever the flow catches."""


class HistoryFull(Fatal):
    """The run has recorded the most calls that it may."""


class Forbidden(Fatal):
    """The body has done what it may not, as a strict flow that reads outside a step. It can be retried."""


class StartOver(Halt):
    """The flow is to go on as a new run, with this input."""
