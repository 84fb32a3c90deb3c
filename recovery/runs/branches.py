"""`gather` and `race`. Their branches run one after another on one thread, and only their waits overlap."""

import json
from collections.abc import Callable
from typing import Any

from recovery.deadlines import pubsub
from recovery.errors import Invalid
from recovery.models import Call, CallState
from recovery.runs.halts import HistoryChanged
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.races import branches_path, is_rival, rivals_of
from recovery.runs.replay import Branch, Replay, current_branch
from recovery.runs.signals import rebuffer_signals
from recovery.runs.waits import WAIT_KINDS, withdraw_waits

MAX_PATH = 1000  # a branch's path is part of an index key


def _new_branches(
    parent: Branch, name: str, count: int, callables: tuple[Any, ...], *, racing: bool
) -> list[Branch]:
    if not all(map(callable, callables)):
        raise Invalid(name, "give it callables, as in `lambda: step(x)`, not their results")
    stem = branches_path(parent.path, name, count)
    if len(stem) > MAX_PATH:
        raise Invalid(name, "its branches are nested too deeply: move the inner ones to a child run")
    paths = [f"{stem}.{index + 1}" for index in range(len(callables))]
    for path in paths:
        parent.replay.unmatched_answers.postpone(path)
    return [Branch(parent.replay, path, [*parent.races, path] if racing else parent.races) for path in paths]


def gather(*callables: Callable[[], Any], name: str = "gather") -> list[Any]:
    """Run every callable, opening all their waits before parking, and return their results in order.

    If one raises, the others still finish. Then the first error is raised.
    """
    parent = current_branch("bide.gather()")
    branches = _new_branches(parent, name, parent.count(name), callables, racing=False)
    ends = [branch.run(function) for branch, function in zip(branches, callables, strict=True)]
    if any(branch.parked for branch in branches):
        parent.park()
    for _, error in ends:
        if error is not None:
            raise error
    return [value for value, _ in ends]


def race(*callables: Callable[[], Any], name: str = "race") -> Any:
    """Return or raise as the first callable to finish does, and withdraw the others' waits."""
    parent = current_branch("bide.race()")
    if not callables:
        raise Invalid(name, "give it at least one callable")
    replay = parent.replay
    record = parent.match_call("race", name, str(len(callables)), ["the number of branches"])
    branches = _new_branches(parent, name, record.count, callables, racing=True)
    if record.state is None:
        # If several waits ended before this pass, the branch that was ready first is asked first.
        order = sorted(range(len(branches)), key=lambda i: replay.branch_ranks.rank(branches[i].path))
        replay.raced = True
    else:
        order = [json.loads(record.result)]
    parked_before = len(replay.parked_on)
    for index in order:
        value, error = branches[index].run(callables[index])
        if branches[index].parked:
            continue
        if record.state is None:
            _record_winner(replay, record, index, branches[index].path)
            del replay.parked_on[parked_before:]
        if error is not None:
            raise error
        return value
    parent.park()


@unmonitored
def _record_winner(replay: Replay, record: Record, winner: int, won: str) -> None:
    record.state, record.result, record.attempts = CallState.SUCCEEDED, json.dumps(winner), 1

    def save() -> None:
        replay.save(record)
        rivals = list(rivals_of(replay.lease.run_id, [won]).only("kind", "state", "branch", "name", "count"))
        for rival in rivals:
            seen = replay.records.get((rival.branch, rival.name, rival.count))
            kind = WAIT_KINDS.get(rival.kind)
            if seen and seen.state != rival.state and kind and kind.asks_people:
                raise HistoryChanged  # somebody decided while the winner's steps ran, and has been told so
        if rivals:
            losers = Call.objects.filter(id__in=[rival.id for rival in rivals])
            losers.update(lost=True)
            withdraw_waits(losers)
            rebuffer_signals(losers)
            pubsub.publish(replay.lease.run_id)

    replay.write_metadata(save)
    replay.drop_losers({call for call in replay.records.values() if is_rival(call.branch, won)})
