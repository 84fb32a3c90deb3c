"""A warm run is a cache: it spares replays, and changes no result."""

import threading

import pytest

import bide
from recovery.models import Call, Segment
from recovery.runs import warm
from recovery.runs.lifecycle import retry_run
from tests.support.ledger import eventually


@pytest.fixture(autouse=True)
def _warm(monkeypatch):
    monkeypatch.setattr(warm, "is_enabled", lambda: True)
    monkeypatch.setattr(warm, "LEAST_CALLS", 1)
    yield
    warm.drop_all()


@pytest.fixture
def passes():
    return []


@pytest.fixture
def tally(passes):
    @bide.flow
    def tally(name: str = "add") -> int:
        passes.append(name)
        return sum(iter(lambda: bide.receive(name), 0))

    return tally


def hosts():
    return sum(thread.name == "bide-warm" for thread in threading.enumerate())


def test_a_long_run_is_replayed_once(flows, tally, passes):
    run = flows.start(tally)
    for number in range(10, -1, -1):
        flows.signal("add", number)
    assert (run.result, len(passes)) == (55, 2)
    eventually(lambda: not hosts(), 10)


def test_the_run_that_has_waited_longest_makes_room(flows, tally, passes, settings):
    settings.BIDE_WARM_RUNS = 2
    for name in "abc":
        flows.start(tally, {"name": name}), flows.signal(name, 1)
    passes.clear()
    for name in "cba":
        flows.signal(name, 1)
    assert passes == ["a"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 50_000), ("IDLE_SECONDS", 0.01)])
def test_a_run_that_is_too_large_or_too_idle_is_dropped(flows, monkeypatch, limit, value):
    monkeypatch.setattr(warm, limit, value)
    run = flows.start(bide.flow(name="f")(lambda: [len(bide.receive("go")), bide.receive("go")]))
    flows.signal("go", "x" * 100_000)
    eventually(lambda: not hosts(), 10)
    flows.signal("go", 2)
    assert run.result == [100_000, 2]


@pytest.mark.filterwarnings("ignore::bide.testing.FlowWarning")
def test_dropping_a_run_makes_no_call_even_under_a_bare_except(flows):
    paid = []
    pay = bide.effect(name="pay")(lambda: paid.append(1))

    @bide.flow
    def careless() -> None:
        bide.receive("first")
        while True:
            try:
                return bide.receive("second")
            except BaseException:
                try:
                    pay()
                except BaseException:
                    continue

    run = flows.start(careless)
    flows.signal("first")
    calls = Call.objects.count()
    assert hosts() == 1
    warm.drop_all()
    assert (run.status, paid, Call.objects.count()) == ("waiting", [], calls)


def test_a_run_that_was_restored_from_a_backup_is_replayed(flows, tally):
    run = flows.start(tally)
    flows.signal("add", 1), flows.signal("add", 100)
    Segment.objects.latest("ended_at").delete()
    Call.objects.filter(count=3).delete()
    Call.objects.get(count=2).receipt.delete()
    Call.objects.filter(count=2).update(state="waiting")
    Call.objects.filter(count=2).update(settled_number=None)
    flows.signal("add", 2), flows.signal("add", 0)
    assert run.result == 3


def test_a_run_that_stopped_on_another_worker_is_replayed(flows, passes, monkeypatch):
    broken = [True]
    load = bide.step(name="load")(lambda: 1 // (not broken))
    run = flows.start(
        bide.flow(name="f")(lambda: [passes.append(1), bide.receive("a"), bide.receive("b"), load()])
    )
    flows.signal("a")
    with monkeypatch.context() as patch:
        patch.setattr(warm, "_parked", {})
        flows.signal("b")
    passes.clear(), broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.result[-1], passes) == (1, [1])
