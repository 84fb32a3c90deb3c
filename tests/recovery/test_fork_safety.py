"""A fork does nothing again unasked, even what a race's loser or a later run of the chain did."""

import pytest

import bide
from bide.testing import Started
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow

pytestmark = pytest.mark.filterwarnings("ignore:The flow gave up on a child")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    return bide.effect(name="pay")(lambda: paid.append(1) or len(paid))


@pytest.fixture
def pay_in_child(pay):
    """A race may hold no effect, but it may hold a child that has one."""
    payment = bide.flow(name="payment")(lambda: pay())
    return lambda: bide.child(payment)


def quote():
    return bide.step(name="quote")(lambda: 1)()


def timed_out(flows, loser):
    """A finished run, in which `loser` lost to a timer between two steps."""

    def body():
        quote()
        bide.race(loser, lambda: bide.sleep("1h"))
        return bide.step(name="report")(lambda: "done")()

    run = flows.start(as_flow(body))
    flows.advance("1h")
    assert run.result == "done"
    return run


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("at", ["quote", "race"])
def test_the_work_of_a_branch_that_lost_is_repeated_only_by_choice(flows, pay_in_child, paid, at, nested):
    def pay_and_wait():
        bide.race(pay_in_child, lambda: bide.receive("never")) if nested else pay_in_child()
        bide.receive("confirmed")

    run = timed_out(flows, pay_and_wait)
    with pytest.raises(bide.Conflict, match="would do these again: payment in race"):
        flows.fork(run, at)
    reused = flows.fork(run, at, effects="reuse")
    flows.advance("1h")
    assert (reused.result, paid) == ("done", [1])
    flows.fork(run, at, effects="repeat")
    assert paid == [1, 1]


def test_a_loser_whose_work_is_reused_can_win_in_the_fork(flows, pay_in_child, paid):
    branches = (lambda: [pay_in_child(), bide.receive("ok")], lambda: bide.sleep("1h"))
    run = flows.start(as_flow(lambda: [quote(), bide.race(*branches)]))
    flows.advance("1h")
    fork = flows.fork(run, "quote", effects="reuse")
    flows.signal("ok", "yes")
    assert (fork.result, paid) == ([1, [1, "yes"]], [1])


def test_a_fork_after_the_race_needs_no_choice(flows, pay_in_child, paid):
    run = timed_out(flows, lambda: [pay_in_child(), bide.receive("confirmed")])
    assert (flows.fork(run, "report").result, paid) == ("done", [1])


def test_a_loser_that_only_waited_needs_no_choice(flows):
    run = timed_out(flows, lambda: bide.ask("Go on?", "group:finance"))
    assert flows.fork(run, "quote").status == "waiting"


def test_a_callback_that_lost_is_waited_for_again(flows):
    run = timed_out(flows, lambda: bide.callback().wait())
    assert flows.fork(run, "quote", effects="reuse").status == "waiting"


def test_a_child_that_lost_has_no_result_to_reuse(flows, pay, paid):
    inner = bide.flow(name="inner")(lambda: [pay(), bide.receive("never")])
    run = timed_out(flows, lambda: bide.child(inner))
    with pytest.raises(bide.Conflict, match="have a result to reuse: inner in race"):
        flows.fork(run, "quote", effects="reuse")
    assert paid == [1]


def chain(flows, last):
    """The two runs of a flow that starts over once, and then calls `last`."""

    @bide.flow
    def twice(again: bool = False) -> None:
        quote()
        last() if again else bide.start_over({"again": True})

    first = flows.start(twice)
    return first, Started(first.row.latest_id)


@pytest.mark.parametrize("effects", [None, "reuse"])
def test_an_effect_after_starting_over_is_repeated_only_by_choice(flows, pay, paid, effects):
    first, second = chain(flows, pay)
    with pytest.raises(bide.Conflict, match=f"such as pay in {second.id}"):
        flows.fork(first, "quote", effects=effects)
    assert paid == [1]
    flows.fork(first, "quote", effects="repeat")
    assert paid == [1, 1]


def test_what_came_before_starting_over_is_not_at_stake(flows, pay, paid):
    @bide.flow
    def paying_first(again: bool = False) -> None:
        quote() if again else (pay(), bide.start_over({"again": True}))

    second = Started(flows.start(paying_first).row.latest_id)
    assert (flows.fork(second, "quote").status, paid) == ("succeeded", [1])


@pytest.mark.parametrize("forked", [0, 1])
def test_a_chain_goes_on_in_one_fork_only(flows, pay, paid, forked):
    divisors = [1, 1, 0]
    runs = chain(flows, lambda: [bide.step(name="check")(lambda: 1 / divisors.pop())(), pay()])
    flows.fork(runs[forked], "quote")
    with pytest.raises(bide.Conflict, match="forked"):
        retry_run(runs[1].id)
    with pytest.raises(bide.Conflict, match="already forked"):
        flows.fork(runs[1 - forked], "quote")
    assert paid == [1]
