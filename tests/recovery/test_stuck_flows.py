"""A flow that swallows the exception that parks it is blocked, unless it ends all the same."""

import contextlib
import sys

import pytest

import bide
from recovery.control.replay_check import check_replay
from recovery.runs import branch, stuck
from recovery.runs.history import BodyActivity


@pytest.fixture(autouse=True)
def _sooner(monkeypatch):
    monkeypatch.setattr(stuck, "_MOST", 200)


def until_it_works(call):
    while True:
        with contextlib.suppress(BaseException):
            return call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: bide.receive("go"),
        lambda: bide.sleep("1h"),
        lambda: bide.ask("Pay?", "group:finance"),
        lambda: bide.gather(lambda: until_it_works(lambda: bide.receive("go"))),
        lambda: bide.race(lambda: bide.receive("go"), lambda: bide.sleep("1h")),
    ],
)
def test_a_flow_that_retries_a_wait_for_ever_is_blocked_with_its_line(flows, call):
    run = flows.start(bide.flow(name="stubborn")(lambda: until_it_works(call)))
    assert run.status == "blocked"
    assert "bare `except:`" in run.reason
    assert f"{__file__}:" in run.reason
    assert sys.getprofile() is None
    assert check_replay(run.row).verdict == "blocks"


def test_a_slow_loop_is_blocked_too(flows, monkeypatch):
    monkeypatch.setattr(stuck, "_MOST", 10**9)
    monkeypatch.setattr(stuck, "_SECONDS", 0)
    run = flows.start(bide.flow(name="stubborn")(lambda: until_it_works(lambda: bide.receive("go"))))
    assert run.status == "blocked"


def test_after_a_fix_the_run_goes_on_with_the_signal_that_came_meanwhile(flows):
    wrap = [until_it_works]
    run = flows.start(bide.flow(name="stubborn")(lambda: wrap[0](lambda: bide.receive("go"))))
    flows.signal("go", "hello")
    assert run.status == "blocked"
    wrap[0] = lambda call: call()
    flows.resolve(run, "retry")
    assert run.result == "hello"


def test_a_swallowed_halt_that_ends_the_run_keeps_its_own_reason(flows, monkeypatch):
    monkeypatch.setattr(branch, "MAX_CALLS", 3)
    failing = bide.step(name="failing")(lambda: 1 / 0)
    run = flows.start(bide.flow(name="stubborn")(lambda: until_it_works(failing)))
    assert (run.status, "can record 3 calls" in run.reason) == ("failed", True)


def test_a_loop_that_swallows_halts_but_ends_still_works(flows):
    @bide.flow
    def careless() -> list[str]:
        heard = []
        for number in range(30):
            with contextlib.suppress(BaseException):
                heard.append(bide.receive("go") if number < 2 else str(bide.now().year > 2000))
        return heard[:3]

    run = flows.start(careless)
    flows.signal("go", "a"), flows.signal("go", "b")
    assert run.result == ["a", "b", "True"]


def test_only_the_time_since_the_bodys_last_call_counts():
    activity = BodyActivity()
    assert [activity.tick(), activity.tick()] == [1, 2]
    activity.made_a_call()
    assert activity.tick() == 1
    with activity:
        assert [activity.tick(), activity.tick()] == [0, 0]
    assert activity.tick() == 1
