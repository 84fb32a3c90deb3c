"""`race`: branches of which the first to finish wins."""

from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from recovery.deadlines import pubsub
from recovery.errors import Invalid
from recovery.models import ENDED, Call, CallState
from recovery.runs.branch import Branch, current_branch
from recovery.runs.event_loop import to_completion
from recovery.runs.fan_out import checked_callables
from recovery.runs.fibers import Ending, new_fiber
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.receipts import rebuffer_signals
from recovery.runs.rivals import is_rival
from recovery.runs.scheduler import Fiber
from recovery.runs.twins import awaitable
from recovery.runs.waits import kinds_that_ask_people, withdraw_waits


@awaitable
def race(*callables: Callable[[], Any], name: str = "race") -> Any:
    """Return or raise as the first callable to finish does, and withdraw the others' waits."""
    parent = current_branch("bide.race()")
    if not callables:
        raise Invalid(name, "give it at least one callable")
    checked_callables(name, callables)
    return _Race(parent, name, callables).run()


class _Race:
    """One call of `race`. Losers are replayed as far as they got, since they may change shared state."""

    @unmonitored
    def __init__(self, parent: Branch, name: str, callables: Sequence[Callable[[], Any]]) -> None:
        self._parent, self._replay, self._callables = parent, parent.replay, callables
        self._scheduler, self._starter = parent.replay.scheduler, parent.replay.scheduler.current
        self._record = parent.match_call("race", name, str(len(callables)), ["the number of branches"])
        self._stem = parent.stem(name, self._record.count)
        self._calls: list[list[Record]] = [[] for _ in callables]
        self._fibers: dict[int, Fiber] = {}
        self._ending = Ending()
        self._cancelled = 0  # how many of its branches have been

    @unmonitored
    def run(self) -> Any:
        self._fibers = {index: self._fiber_for(index) for index in self._order()}
        self._replay.raced |= self._record.state is None
        self._scheduler.start(list(self._fibers.values()), first=True)
        self._scheduler.sleep()
        return self._ending.unwrap()

    def _path(self, index: int) -> str:
        return f"{self._stem}{index + 1}"

    def _order(self) -> list[int]:
        """The branches to run, in order. Release 0.1 ran the winner alone, or began with the ready one."""
        calls, indexes = self._replay.calls, range(len(self._callables))
        if self._record.state is not None and self._record.races is None:
            return [int(self._record.result)]
        if not calls.has_unordered:
            return list(indexes)
        return sorted(indexes, key=lambda index: self._replay.branch_ranks.rank(self._path(index)))

    def _fiber_for(self, index: int) -> Fiber:
        parent, path = self._parent, self._path(index)
        raced_calls = [*parent.raced_calls, self._calls[index]]
        branch = Branch(self._replay, path, [*parent.races, path], raced_calls=raced_calls)
        work = partial(to_completion, self._callables[index])
        fiber = new_fiber(branch, work, partial(self._finished, index), self._starter)
        fiber.races = [*self._starter.races, (self._record, str(index))]
        return fiber

    def _finished(self, index: int, ending: Ending) -> None:
        record, fiber = self._record, self._scheduler.current
        if record.state is None and fiber.cancelled and isinstance(ending.error, CancelledError):
            return self._leave_undecided(ending)
        while record.state is None and not self._record_winner(index):
            # Somebody decided while this branch's steps ran, and has been told so. Theirs goes first.
            record.inline = False
            self._replay.refresh()
            self._scheduler.defer()
        if record.result != str(index):
            return
        while not (record.inline or record.reached):
            self._scheduler.wait_for(record)
        for call in self._losers(index):
            self._replay.calls.mark_lost(call)
        self._ending = ending
        self._scheduler.wake(self._starter, first=True)
        rivals = [rival for other, rival in self._fibers.items() if other != index]
        self._scheduler.halt([member for rival in rivals for member in rival.family()])

    def _leave_undecided(self, ending: Ending) -> None:
        """A cancelled branch does not win, since a retry of the run may take the cancel back."""
        self._cancelled += 1
        if self._cancelled == len(self._fibers):
            self._ending = ending
            self._scheduler.wake(self._starter, first=True)

    def _losers(self, winner: int) -> list[Record]:
        """The other branches' calls, with any that the code no longer makes."""
        made = [call for index, calls in enumerate(self._calls) if index != winner for call in calls]
        won = self._path(winner)
        return made + [call for call in self._replay.calls.unmatched if is_rival(call.branch, won)]

    def _record_winner(self, winner: int) -> bool:
        """Save the winner. False if a person has answered in another branch, which has yet to resume."""
        replay, record = self._replay, self._record
        losers = {call.id: call for call in self._losers(winner) if call.state is not None}
        unseen = [id for id, call in losers.items() if call in self._scheduler.waiting]
        people = kinds_that_ask_people()
        answered = Call.objects.filter(id__in=unseen, kind__in=people, state__in=ENDED)
        contested = False

        def save() -> None:
            nonlocal contested
            if contested := any(losers[id].kind in people for id in unseen) and answered.exists():
                return
            record.state, record.result, record.attempts = CallState.SUCCEEDED, str(winner), 1
            replay.save(record)
            if losers:
                lost = Call.objects.filter(id__in=losers)
                lost.update(lost=True)
                withdraw_waits(lost)
                rebuffer_signals(lost, seen=losers.keys() - unseen)
                pubsub.publish(replay.lease.run_id)

        replay.write_metadata(save)
        if not contested:  # a replay check saves nothing
            record.state, record.result = CallState.SUCCEEDED, str(winner)
        return not contested
