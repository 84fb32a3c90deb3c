"""An effect that may run only after a wait allows it, as a tool call runs only after its approval."""

from collections.abc import Callable
from typing import Any

from recovery.errors import TimedOut, storable
from recovery.models import ENDED, Call, CallState
from recovery.runs import effects
from recovery.runs.branch import DUE, current_branch
from recovery.runs.calls import call_result
from recovery.runs.definitions import Effect
from recovery.runs.external_calls import CallPosition
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Record
from recovery.runs.waits import WaitKind
from recovery.values import Codec, shown

# Given the effect and its last wait, where they are on record, it returns the arguments as canonical JSON.
Arguments = Callable[[Record | None, Record | None], str]


class GatedEffect:
    """One call of an effect by the current flow, with the waits that ask whether it may run.

    An effect can be asked about several times, as when a tool's plan changes after its approval. Only the
    last wait decides. All have the name that `wait_name` makes from the effect's count, and another process
    may add one. Their counts may have gaps, since a fork copies no wait that was withdrawn.
    """

    def __init__(
        self, name: str, arguments: Arguments, kind: WaitKind, wait_name: Callable[[int], str]
    ) -> None:
        self._branch = branch = current_branch(f"The effect {name}")
        self._replay = replay = branch.replay
        count = branch.counts[name] + 1
        self._wait_name = wait_name(count)
        recorded = replay.calls.by_name.get((branch.path, self._wait_name), [])
        self.waits = sorted(
            (wait for wait in recorded if wait.kind == kind.name), key=lambda wait: wait.count
        )
        given = arguments(
            replay.calls.records.get((branch.path, name, count)), next(reversed(self.waits), None)
        )
        self.record = effects.match_effect(branch, name, given)
        for wait in self.waits:
            replay.calls.mark_matched(wait)

    def wait_until_due(self) -> bool:
        """Wait out a backoff or another worker's attempt. False if it has an outcome, or needs its check."""
        return self._branch.wait(self.record) in DUE

    @property
    def needs_check(self) -> bool:
        return self.record.state == CallState.CHECKING

    @property
    def was_interrupted(self) -> bool:
        """Whether the run's failure withdrew the last wait, so that its retry must ask again."""
        last = self.waits[-1]
        return last.state == CallState.WITHDRAWN and not (last.cancelled or last.lost)

    def add_wait(self, add: Callable[[CallPosition], Call]) -> None:
        """Have `add` record the next wait, in a transaction that is fenced by the run's lease."""
        self._branch.before_effect(self.record)
        count = self.waits[-1].count + 1 if self.waits else 1
        read_outside = self._replay.warnings.first_read is not None
        position = CallPosition(self._branch.path, self._wait_name, count, self.record.digest, read_outside)

        def save() -> Call:
            self._fence()
            wait = add(position)
            if wait.state in ENDED and self.record.inline and not self.waits:  # a rule has decided
                wait.inline = bool(Call.objects.filter(id=wait.id).update(inline=True))
            return wait

        self._track_wait(self._replay.checkpoint(save))

    def answer(self) -> Any:
        """The last wait's result, as JSON data. Parks while that is open, and raises `TimedOut`."""
        wait = self.waits[-1]
        self.record.inline &= wait.inline and wait.state in ENDED
        if self._branch.wait(wait) == CallState.EXPIRED:
            raise TimedOut(f"{wait} timed out.")
        if len(self._replay.calls.by_name[wait.branch, wait.name]) > len(self.waits):
            self._replay.abort(HistoryChanged())  # another has been added meanwhile, and only the last counts
        return shown(wait.result)

    def attempt(
        self, effect: Effect, function: Callable[[], Any], summary: str, gate: Callable[[], Call | None]
    ) -> None:
        """Claim the effect and run it, unless `gate` adds and returns a wait in the claim's transaction."""
        added: Call | None = None

        def guard() -> bool:
            nonlocal added
            self._fence()
            added = gate()
            return added is None

        self.record.summary = storable(summary)
        effects.attempt(self._branch, self.record, effect, lambda: function, guard)
        if added:
            self._track_wait(added)

    def check(self, effect: Effect, check: Callable[[], Any] | None) -> None:
        effects.check_outcome(self._branch, self.record, effect, check)

    def result(self, codec: Codec) -> Any:
        """Return the effect's saved result, raise its saved error, or park on it."""
        return call_result(self._branch, self.record, codec)

    def _fence(self) -> None:
        self._replay.fence()
        saved = Call.objects.filter(run_id=self._replay.lease.run_id, branch=self._branch.path)
        if saved.filter(name=self._wait_name).count() != len(self.waits):
            raise HistoryChanged

    def _track_wait(self, wait: Call) -> None:
        result = wait.result if wait.state == CallState.SUCCEEDED else "null"
        identity = (wait.branch, wait.name, wait.count)
        record = Record(
            wait.id, *identity, wait.kind, wait.digest, wait.state, result, inline=wait.inline is True
        )
        self._replay.calls.add(record)
        self._replay.calls.changed_here(record)
        self.waits.append(record)
