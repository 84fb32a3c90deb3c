"""A history of any size is replayed in bounded memory, and gives the values that were saved."""

import tracemalloc

import pytest

import bide
from recovery.control.forks import fork_run
from recovery.control.replay_check import check_replay
from recovery.models import Call, Run
from recovery.runs import outcomes, queries

MB = 10**6


def text(number, size):
    return f"{number:05}" * (size // 5)


@pytest.fixture
def made():
    return []


@pytest.fixture
def fetch(made):
    @bide.step(name="fetch", retries=0)
    def fetch(number: int, size: int, fails: bool = False) -> str:
        made.append(number)
        if fails:
            raise LookupError(text(number, size))
        return text(number, size)

    return fetch


@pytest.fixture
def loads(monkeypatch):
    """The number of outcomes in each load, with little room for them."""
    counts, load = [], queries.outcomes
    monkeypatch.setattr(outcomes, "MEMORY", 20_000)
    monkeypatch.setattr(outcomes, "_MOST_AHEAD", 10_000)
    monkeypatch.setattr(queries, "outcomes", lambda ids: counts.append(len(ids)) or load(ids))
    return counts


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_pass_check_or_fork_holds_a_whole_large_history(flows, fetch, made):
    @bide.flow(name="large", strict=True)
    def large() -> int:
        right = sum(fetch(number, 900_000) == text(number, 900_000) for number in range(50))
        return right + bide.receive("go")

    run = bide.start(large)
    peaks = [peak_of(flows.settle), peak_of(lambda: check_replay(Run.objects.get()))]
    peaks.append(peak_of(lambda: flows.signal("go", 0)))
    peaks.append(peak_of(lambda: fork_run(run.id, Call.objects.only("id").get(kind="signal").id)))
    flows.signal("go", 100)
    results = sorted(int(result) for result in Run.objects.values_list("result", flat=True))
    assert (results, made) == ([50, 150], list(range(50)))
    assert max(peaks) < 25 * MB


def test_outcomes_that_are_read_in_order_are_loaded_several_at_a_time(flows, fetch, loads):
    @bide.flow(name="in_order")
    def in_order() -> bool:
        right = all(fetch(number, 1000) == text(number, 1000) for number in range(90))
        return bide.receive("go") and right

    run = flows.start(in_order)
    flows.signal("go", True)
    assert (run.result, sum(loads)) == (True, 90)
    assert len(loads) < 15


def test_branches_and_caught_errors_get_their_own_outcomes_back(flows, fetch, made, loads):
    def branch(first):
        seen = []
        for number in range(first, first + 12):
            try:
                seen.append(fetch(number, 3000, fails=number % 3 == 0))
            except LookupError as error:
                seen.append(error.args[0])
            if number % 4 == 0:
                bide.sleep("1m")
        return seen == [text(number, 3000) for number in range(first, first + 12)]

    run = flows.start(
        bide.flow(name="branching")(lambda: bide.gather(*(lambda n=n: branch(n) for n in (0, 100, 200))))
    )
    flows.advance("1h")
    assert (run.result, len(made), len(set(made))) == ([True] * 3, 36, 36)
    assert loads


def test_a_small_history_is_loaded_in_one_statement(flows, fetch, loads):
    run = flows.start(
        bide.flow(name="small")(lambda: [fetch(1, 9000), fetch(2, 9000), bide.receive("go")][1])
    )
    flows.signal("go")
    assert (run.result, loads) == (text(2, 9000), [])
