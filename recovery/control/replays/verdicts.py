"""Comparing what a replay did with what the run did, and saying so."""

from bdb import BdbQuit
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from recovery.base.text import listed
from recovery.control.replays.history import History
from recovery.control.replays.observed import CannotReplay, MadeCall, Observation, observe
from recovery.control.replays.outcome import Replayed, Verdict
from recovery.control.replays.stacks import Stack, stack_of
from recovery.encryption import without_keys
from recovery.errors import Invalid, NotFound, describe
from recovery.models import CallState, Status
from recovery.runs import halts
from recovery.runs.definitions import FLOWS
from recovery.runs.executor import flow_traceback
from recovery.runs.failures import was_refused
from recovery.runs.history import Lease, Record, position
from recovery.runs.siblings import call_of, grouped
from recovery.values import Codec, canonical, shown, shown_text
from recovery.values.differences import same
from recovery.values.secrets import mask_text


@dataclass(frozen=True)
class Finding:
    """An outcome, with what a debugger needs."""

    outcome: Replayed
    stack: Stack = ()
    failed: MadeCall | None = None  # the call whose recorded error stopped the flow
    lease: Lease | None = None
    shown_result: Any = None  # as plain JSON data, with its secrets masked


def replay_history(history: History) -> Finding:
    if history.flow not in FLOWS:
        raise NotFound(
            f"No flow is named {history.flow} in the code that is loaded. "
            "List its module in BIDE_FLOWS, or in a test, import it."
        )
    if history.obstacle:
        outcome = Replayed("unsure", f"This history cannot be replayed. {history.obstacle}")
        return Finding(replace(outcome, run=str(history.id), flow=history.flow, status=history.status.value))
    seen = observe(history)
    made = seen.replay.halted_at[0]
    if made and made.record.id in history.to_retry and was_refused(made.record):
        # A retry forgets a call that was refused, so the code may now make it otherwise.
        seen = observe(replace(history, calls=[one for one in history.calls if one.id != made.record.id]))
    return judge(seen)


def judge(seen: Observation) -> Finding:
    history = seen.replay.history
    with without_keys() if history.is_exported else nullcontext():
        found = _Judge(seen).finding()
    outcome = found.outcome
    notes = [*outcome.notes, *(f"Warning: {warning}" for warning in seen.replay.warnings.take_new())]
    if history.stand_ins and outcome.verdict in ("diverged", "different_result", "new_failure"):
        notes.append(
            "This history has stand-ins for its secrets. If the body has begun to look inside one, "
            "replay the run by its id."
        )
    outcome = replace(outcome, run=str(history.id), flow=history.flow, status=history.status.value)
    result = shown(seen.ending.value) if seen.ending and seen.ending.value else None
    return replace(found, outcome=replace(outcome, notes=notes), lease=seen.replay.lease, shown_result=result)


class _Judge:
    def __init__(self, seen: Observation) -> None:
        self.seen, self.replay, self.history = seen, seen.replay, seen.replay.history
        self.flow, self.status = FLOWS[self.history.flow], self.history.status

    def finding(self) -> Finding:
        halt, ending, problem = self.replay.aborted, self.seen.ending, self.seen.problem
        made, stack = self.replay.halted_at
        if isinstance(halt, CannotReplay | halts.WorkerError | halts.HistoryChanged):
            why = str(halt) or "The run's history changed meanwhile. Replay it again."
            return _found("unsure", f"The replay cannot go on. {why}", stack)
        if isinstance(halt, halts.Fatal):
            return self._failure(str(halt), stack, "")
        if ending and isinstance(ending.error, BdbQuit):
            return _found("unsure", "The debugger was left before the replay had ended.")
        if ending and ending.error is not None and halt is None:
            return self._raised(ending.error)
        if problem and problem.verdict == "blocks" and (halt or not self.replay.work):
            return self._diverged(problem.reason, made, stack)
        if ending or isinstance(halt, halts.StartOver):
            return self._ended(str(halt) if halt else None, ending and ending.value)
        return self._stopped()

    def _diverged(self, reason: str, made: MadeCall | None = None, stack: Stack = ()) -> Finding:
        calls, last = self.replay.calls, self.replay.last
        missed = min(calls.must_match or calls.unmatched, key=position, default=None)
        recorded = made.record if made and made.record.state is not None else missed
        subject = made.record if made else missed
        return _found(
            "diverged",
            f"The code diverges from the history. {reason}",
            stack or (last.stack if last else ()),
            recorded=_recorded(recorded) if recorded else "no such call",
            now=_made(made) if made else "no such call",
            calls=[str(subject)] if subject else [],
        )

    def _raised(self, error: BaseException) -> Finding:
        whole = error
        while tasks := grouped(error):
            error = tasks[0]
        call_id, stack = call_of(error) or call_of(error.__cause__), stack_of(error)
        failed = next((one for call, one in self.replay.unsuccessful.items() if call.id == call_id), None)
        if failed and call_of(error):
            stack = max(failed.stack, stack, key=len)
        secrets = self.seen.secrets
        traceback = mask_text(flow_traceback(self.replay, whole), secrets)
        is_same = (
            call_id == self.history.failed_call if call_of(error) else describe(error) == self.history.reason
        )
        return self._failure(mask_text(describe(error), secrets), stack, traceback, failed, is_same)

    def _failure(
        self, reason: str, stack: Stack, traceback: str, failed: MadeCall | None = None, is_same: bool = False
    ) -> Finding:
        recorded = self.history.reason
        # The worker adds to a bare TimeoutError what the flow gave up.
        is_same |= recorded == reason or (reason == "TimeoutError" and recorded.startswith("TimeoutError: "))
        facts: dict[str, Any] = {"traceback": traceback, "calls": [str(failed.record)] if failed else []}
        if not (is_same and self.status == Status.FAILED):
            said = "It fails in another way." if self.status == Status.FAILED else "It fails with this code."
            found = _found("new_failure", said, stack, recorded=self._standing(), now=reason, **facts)
            return replace(found, failed=failed)
        if failed and failed.given:
            facts["notes"] = [
                f"The error of the {failed.kind} {failed.record} comes from the history, "
                "so a fix inside it does not show here.",
                self._retry(),
            ]
        return replace(
            _found("same_failure", f"It fails as it did. {recorded}", stack, **facts), failed=failed
        )

    def _ended(self, next_input: str | None, result: Any) -> Finding:
        history, calls = self.history, self.replay.calls
        if calls.must_match:
            missed = min(calls.must_match, key=position)
            if not (history.can_be_retried and missed.skippable):
                return self._diverged(f"It finishes without the recorded {missed.kind} {missed}.")
        now = _ending(next_input, result)
        facts: dict[str, Any] = {"result": None if next_input else self.flow.result.decode(result, "result")}
        if dropped := [call for call in calls.unmatched if call.state == CallState.SUCCEEDED]:
            facts["notes"] = [f"The code no longer makes these recorded calls: {_names(dropped)}."]
        if self.status == Status.FAILED:
            return self._mended([], now, **facts)
        if self.status != Status.SUCCEEDED:
            return _found("goes_on", "It fits its history, and would finish.", now=now, **facts)
        if next_input is None:
            is_same = history.next_input is None and _same(self.flow.result, history.result, result)
        else:
            is_same = history.next_input is not None and _same(
                self.flow.input, history.next_input, next_input
            )
        if is_same:
            return _found("same_result", f"It gives the same result: {now}", **facts)
        if now == self._standing():
            facts["notes"] = ["They differ in what JSON does not show, such as a secret or a type."]
        said = "It gives a different result."
        stack = self.replay.last.stack if self.replay.last else ()
        return _found("different_result", said, stack, recorded=self._standing(), now=now, **facts)

    def _stopped(self) -> Finding:
        replay, problem = self.replay, self.seen.problem
        new = [made for made in replay.work if made.record.state is None]
        waits = sorted(replay.withdrawn + replay.waits, key=lambda made: position(made.record))
        if new and (self.status == Status.SUCCEEDED or (problem and problem.verdict == "blocks")):
            said = f"It makes the {new[0].kind} {new[0].record}, which the run never made."
            return self._diverged(said, new[0], new[0].stack)
        if problem and problem.verdict == "unsure":
            return _found("unsure", problem.reason, new[0].stack if new else (), calls=_labels(new))
        if problem:
            return self._diverged(problem.reason)
        if self.status == Status.SUCCEEDED:
            made = next(iter(replay.work + waits), None)
            return self._diverged("It waits where the run went on.", made, made.stack if made else ())
        if not (replay.work or waits):
            said = "Its tasks wait for each other, and none waits for a step or for the outside."
            return self._failure(said, replay.last.stack if replay.last else (), "")
        if self.status == Status.FAILED and (self.history.can_be_retried or new):
            return self._mended(replay.work + waits, "")
        return self._standstill(replay.work, waits)

    def _standstill(self, work: list[MadeCall], waits: list[MadeCall]) -> Finding:
        at, notes = work + waits, []
        if self.status in (Status.CANCELLED, Status.FAILED):
            said = f"It fits its history as far as {_described(at)}, where the run was stopped."
            notes = [self.history.reason]
        elif work:
            said = f"It fits its history, and would go on with {_described(work)}."
        else:
            said = f"It fits its history, and waits at {_described(waits)}."
        if self.status == Status.BLOCKED:
            notes = [f"The run stays blocked until its recovery action is resolved. {self.history.reason}"]
        is_waiting = not work or self.status in (Status.CANCELLED, Status.FAILED)
        return _found("waits" if is_waiting else "goes_on", said, at[0].stack, calls=_labels(at), notes=notes)

    def _mended(self, next_calls: list[MadeCall], now: str, **facts: Any) -> Finding:
        again = [made for call, made in self.replay.unsuccessful.items() if call.id in self.history.to_retry]
        at = again or next_calls
        if not self.history.can_be_retried:
            then = f"It would go on from {_described(at)}. " if next_calls and not again else ""
            then += self._retry()
        else:
            then = f"A retry would go on from {_described(at)}." if at else "A retry would finish it."
        said = f"This code no longer fails. {then}"
        stack = at[0].stack if at else ()
        return _found("mended", said, stack, recorded=self._standing(), now=now, calls=_labels(at), **facts)

    def _retry(self) -> str:
        if not self.history.can_be_retried:
            return "The run cannot be retried, since it was failed on purpose, compensated or forked."
        again = [call for call in self.replay.saved if call.id in self.history.to_retry]
        return f"A retry would make {_names(again)} again." if again else "A retry would fail the same way."

    def _standing(self) -> str:
        if self.status == Status.SUCCEEDED:
            return _ending(self.history.next_input, self.history.result)
        return self.history.reason if self.status == Status.FAILED else f"it is {self.status.value}"


def _found(verdict: Verdict, message: str, stack: Stack = (), **facts: Any) -> Finding:
    place: dict[str, Any] = {"file": stack[-1].file, "line": stack[-1].line} if stack else {}
    return Finding(Replayed(verdict, message, **place, **facts), stack)


def _same(codec: Codec, recorded: str, now: str) -> bool:
    """Whether two saved texts hold one value. Release 0.1 wrote a set's items in any order."""
    if recorded == now:
        return True
    then_plain, now_plain = (canonical(shown(text), "result") for text in (recorded, now))
    if then_plain != now_plain and sorted(then_plain) != sorted(now_plain):
        return False
    try:
        then, value = codec.decode(recorded, "result"), codec.decode(now, "result")
        return same(then, value) or (then_plain == now_plain and bool(then == value))
    except Invalid:
        return False


def _ending(next_input: str | None, result: str) -> str:
    return shown_text(result) if next_input is None else f"it starts over with {shown_text(next_input)}"


def _recorded(call: Record) -> str:
    return f"{call.kind} {call}" + (f": {call.summary}" if call.summary else "")


def _made(made: MadeCall) -> str:
    return f"{made.kind} {made.record}" + (f": {made.arguments[:2000]}" if made.arguments[4:] else "")


def _labels(calls: list[MadeCall]) -> list[str]:
    return [str(made.record) for made in calls]


def _names(calls: Iterable[Record]) -> str:
    return listed(sorted(calls, key=position))


def _described(calls: list[MadeCall]) -> str:
    def one(made: MadeCall) -> str:
        is_open = made.record.state == CallState.WAITING and made.record.summary
        return f"the {made.kind} {made.record}" + (f" ({made.record.summary})" if is_open else "")

    return listed(map(one, calls))
