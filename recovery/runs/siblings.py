"""The failed calls that a run's error stands for: those of the other branches, which the flow never saw."""

from collections.abc import Sequence
from uuid import UUID

from recovery.errors import StepFailed
from recovery.runs.replay import Replay

_HIDDEN = "errors hidden by another"


def call_of(error: BaseException | None) -> UUID | None:
    """The id of the call that raised this error, if any. Another error's `__getattr__` may do anything."""
    return getattr(error, "bide_call_id", None) if isinstance(error, StepFailed) else None


def grouped(error: BaseException | None) -> Sequence[BaseException]:
    """The errors of a TaskGroup's tasks. The first is the one for which the others were cancelled."""
    return error.exceptions if type(error) is ExceptionGroup and "TaskGroup" in error.message else ()


def _hidden(replay: Replay) -> dict[int, list[BaseException]]:
    """By the id of the error that was raised. Each list holds that one too, so that its id stays its own."""
    return replay.cached(_HIDDEN, dict)


def hide_behind_first(replay: Replay, errors: Sequence[BaseException]) -> None:
    """Note that a `gather`, a `map` or a `TaskGroup` raises only the first of these."""
    if len(errors) > 1:
        _hidden(replay).setdefault(id(errors[0]), []).extend(errors)


def uncaught_calls(replay: Replay, error: BaseException) -> list[UUID]:
    """The calls whose errors are in this one, or were hidden by it or by its cause."""
    pending, seen = [error, error.__cause__], {}
    while pending:
        if id(one := pending.pop()) not in seen:
            seen[id(one)] = call_of(one)
            pending += [*grouped(one), *_hidden(replay).get(id(one), ())]
    return sorted(set(filter(None, seen.values())))
