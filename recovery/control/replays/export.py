"""Making a run's history fit to leave its database: taking its secrets out, and checking what that costs."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType
from typing import Any

from django.conf import settings

from recovery.base.conf import conf
from recovery.control.replays.history import History
from recovery.control.replays.observed import MadeCall, Observation, observe
from recovery.control.replays.stand_ins import StandIns
from recovery.control.replays.verdicts import judge
from recovery.encryption import without_keys
from recovery.errors import TooLarge
from recovery.models import CallState
from recovery.runs import queries
from recovery.runs.arguments import checksums
from recovery.runs.definitions import FLOWS
from recovery.runs.failures import Failure
from recovery.runs.history import Record, position
from recovery.runs.typed_signals import UNJUDGED
from recovery.values import digest

MAX_BYTES = 256 * 2**20

_WITHOUT_ARGUMENTS = {digest(text) for text in ("", "{}", "null")}
_UNREACHED = (
    "the run has secrets, and the code that exported it did not get this far. "
    "Export it again with the code that it ran."
)
_COMPUTED = (
    "its arguments are computed from a secret that the export left out, or are a tool's secret ones. "
    "Replay the run by its id."
)
_DEPENDS = "What its flow does depends on a secret that the export left out. Replay the run by its id."


def without_secrets(history: History) -> History:
    """The history as it is exported.

    A secret can be guessed from a digest of arguments, which would not match its stand-in either. So the run
    is replayed to learn each call's arguments, whose digests are made anew, and the export is tried out.
    """
    history, flow = replace(history, calls=_whole(history.calls)), FLOWS.get(history.flow)
    made: dict[str, MadeCall] = {}  # by the digest of its arguments

    def note(call: MadeCall) -> None:
        made[digest(call.arguments)] = replace(call, stack=())

    real = observe(history, note) if flow else None
    keys = [key for key in (settings.SECRET_KEY, *conf().encryption_keys) if len(key) >= 16]
    constants = _constants(inspect.unwrap(flow.function).__code__) if flow else ()
    stand_ins = StandIns([*keys, *(real.replay.secrets if real else ())], constants)
    _replaced(history, stand_ins)
    stand_ins.begin_replacing()
    _replaced(history, stand_ins)
    stand_ins.include_hidden()
    exported = _replaced(history, stand_ins)
    if stand_ins.count:
        _digest_again(exported, made, stand_ins)
    exported = replace(exported, stand_ins=stand_ins.count)
    return _checked(exported, real) if real else exported


def _whole(calls: list[Record]) -> list[Record]:
    if sum(call.left_out for call in calls) > MAX_BYTES:
        raise TooLarge("run", "its results are over the 256 MiB that an export holds. Replay it by its id")
    large = queries.outcomes([call.id for call in calls if call.left_out])
    copies = [copy.copy(call) for call in sorted(calls, key=position)]
    for call in (call for call in copies if call.left_out):
        setattr(call, "error" if call.state == CallState.FAILED else "result", large[call.id])
        call.left_out = 0
    return copies


def _constants(code: Any) -> Iterator[Any]:
    """What the flow's own body spells out, such as an error's code that it compares with."""
    if isinstance(code, CodeType | tuple | frozenset):
        for item in code.co_consts if isinstance(code, CodeType) else code:
            yield from _constants(item)
    elif isinstance(code, str):
        yield code


def _replaced(history: History, stand_ins: StandIns) -> History:
    return replace(
        history,
        is_exported=True,
        key_seed=None,
        key=history.key and stand_ins.text(history.key),
        input=stand_ins.saved(history.input),
        result=stand_ins.saved(history.result),
        next_input=history.next_input and stand_ins.saved(history.next_input),
        reason=stand_ins.message(history.reason),
        calls=[_replaced_call(call, stand_ins) for call in history.calls],
        unchecked={},
    )


def _replaced_call(call: Record, stand_ins: StandIns) -> Record:
    new = copy.copy(call)
    new.result, new.stop_reason = stand_ins.saved(call.result), stand_ins.text(call.stop_reason)
    new.name, new.branch = stand_ins.name(call.name), stand_ins.name(call.branch)
    # An effect's is its arguments as JSON, in which a secret may be escaped.
    new.summary = stand_ins.text(stand_ins.json(call.summary, stand_ins.text))
    if call.error:
        failure = Failure.read(call.error)
        snapshot = stand_ins.snapshot(failure.snapshot) if failure.snapshot else None
        relative = failure.traceback.replace(f'File "{Path.cwd()}/', 'File "')
        message, traceback = stand_ins.message(failure.message), stand_ins.text(relative)
        with without_keys():
            new.error = Failure(failure.types, message, traceback).with_snapshot(snapshot).text
    return new


def _digest_again(exported: History, made: dict[str, MadeCall], stand_ins: StandIns) -> None:
    for call in exported.calls:
        if call.shown != UNJUDGED:
            call.shown = ""  # a digest of a task's details, which may quote a secret
        if real := made.get(call.digest):
            arguments = stand_ins.json(real.arguments, stand_ins.text)
            call.digest = digest(arguments)
            call.checksums = call.checksums and checksums(arguments, real.parameters)
            if call.kind == "effect" and arguments != real.arguments:
                call.summary = arguments[:2000]  # the saved one may have been cut off inside a secret
        elif call.digest not in _WITHOUT_ARGUMENTS:
            _leave_unchecked(exported, call, _UNREACHED)


def _leave_unchecked(exported: History, call: Record, why: str) -> None:
    call.digest, call.checksums, call.summary = "", None, ""
    exported.unchecked[call.id] = why


def _checked(exported: History, real: Observation) -> History:
    """Note where the export replays otherwise than the run does, so that no test takes that for a change."""
    trial = observe(exported)
    made, real_halt = trial.replay.halted_at[0], real.replay.halted_at[0]
    if made and made.record.id in exported.unchecked:
        return exported
    is_shared = bool(made and real_halt and made.record.identity == real_halt.record.identity)
    if made and made.record.state and made.record.digest != digest(made.arguments) and not is_shared:
        later = {call.id for call in trial.replay.calls.unmatched}
        for call in (call for call in exported.calls if call.id in later or call.id == made.record.id):
            _leave_unchecked(exported, call, _COMPUTED)
        return exported
    return exported if _course(trial) == _course(real) else replace(exported, obstacle=_DEPENDS)


def _course(seen: Observation) -> object:
    outcome = judge(seen).outcome
    return outcome.verdict, outcome.file, outcome.line, {call.id for call in seen.replay.calls.unmatched}
