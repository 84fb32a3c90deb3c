"""What one retry reopens: failed siblings, and the children that the failure withdrew."""

import asyncio
import threading

import pytest

import bide
from recovery.base.invariants import INVARIANTS
from recovery.control.replay_check import check_replay
from recovery.deadlines import queues
from recovery.deadlines.registry import DeadlineKind
from recovery.models import FlowControl, Run
from recovery.runs import lifecycle
from recovery.runs.lifecycle import retry_run
from tests.support.flows import as_flow, beside_a_failure

pytestmark = pytest.mark.filterwarnings("ignore:The flow gave up on a child")


@pytest.fixture(autouse=True)
def _invariants_hold(flows):
    yield
    assert [each.breach for each in INVARIANTS if each.rows().exists()] == []


def retried(flows, run):
    retry_run(run.id)
    flows.settle()
    return run


@pytest.fixture
def broken():
    return {1, 2, 3}


@pytest.fixture
def made():
    return []


@pytest.fixture
def overlap():
    return []


@pytest.fixture
def pay(broken, made, overlap):
    @bide.effect(retries=0)
    def pay(item: int) -> int:
        made.append(item)
        if overlap and broken:
            overlap[0].wait(60)
        if item in broken:
            raise bide.NotApplied("down")
        return item

    return pay


@pytest.mark.parametrize("how", ["gather", "map", "nested", "children", "group", "wrapped"])
def test_one_retry_reopens_every_failed_branch(flows, pay, broken, made, overlap, how):
    if how == "group":  # or it would cancel the effects that had not begun
        overlap.append(threading.Barrier(4))
    inner = bide.flow(name="inner")(lambda item: pay(item))

    async def group():
        async with asyncio.TaskGroup() as tasks:
            all_ = [tasks.create_task(pay.aio(item)) for item in range(4)]
        return [task.result() for task in all_]

    def wrapped():
        try:
            return bide.map(pay, range(4))
        except bide.NotApplied as error:
            raise RuntimeError from error

    bodies = {
        "gather": lambda: bide.gather(*(lambda item=item: pay(item) for item in range(4))),
        "map": lambda: bide.map(pay, range(4)),
        "nested": lambda: sum(bide.map(lambda pair: bide.map(pay, pair), [[0, 1], [2, 3]]), []),  # noqa: RUF017
        "children": lambda: bide.map(lambda item: bide.child(inner, {"item": item}), range(4)),
        "group": group,
        "wrapped": wrapped,
    }
    run = flows.start(as_flow(bodies[how]))
    assert (run.status, sorted(made)) == ("failed", [0, 1, 2, 3])
    broken.clear()
    assert (retried(flows, run).result, sorted(made[4:])) == ([0, 1, 2, 3], [1, 2, 3])


def test_a_failure_that_the_flow_caught_stays_as_it_was(flows, pay, broken, made):
    broken.update({4, 5})

    def caught(call):
        try:
            return call()
        except bide.NotApplied:
            return "caught"

    def body():
        earlier = caught(lambda: bide.map(pay, [4, 5]))
        return [earlier, *bide.gather(lambda: pay(1), lambda: caught(lambda: pay(2)), lambda: pay(3))]

    run = flows.start(as_flow(body))
    broken.clear()
    assert (retried(flows, run).result, made[5:]) == (["caught", 1, "caught", 3], [1, 3])


@pytest.fixture
def order(made):
    @bide.effect
    def charge() -> None:
        made.append(bide.idempotency_key())

    @bide.flow
    def order() -> str:
        charge()
        return bide.receive("shipped")

    return order


def hold(flow):
    return FlowControl.objects.create(flow=flow.name, paused=True)


@pytest.mark.parametrize("in_its_own_code", [False, True])
def test_a_child_that_never_began_is_begun_with_the_same_keys(flows, order, made, in_its_own_code):
    pause = hold(order)
    run, mend = beside_a_failure(flows, lambda: bide.child.aio(order), in_its_own_code=in_its_own_code)
    mend()
    pause.delete()
    retry_run(run.id)
    assert check_replay(run.row) is None
    flows.settle()
    flows.signal("shipped", "box")
    assert (run.result, len(made), run.row.actions.count()) == ("box", 1, 0)
    first, second = Run.objects.filter(flow="order")
    assert first.key_seed == second.key_seed


def test_a_child_that_acted_is_repeated_only_on_purpose_and_with_new_keys(flows, order, made):
    run, mend = beside_a_failure(flows, lambda: bide.child.aio(order))
    action = retried(flows, run).row.actions.get()
    assert (run.status, action.resolutions, len(made)) == ("blocked", ["repeat", "fail"], 1)
    assert "The effect charge: succeeded." in action.evidence.get().data
    flows.resolve(run, "repeat")  # the step has failed again, so the flow no longer wants the child
    assert (run.status, len(made)) == ("failed", 1)
    mend()
    retried(flows, run)
    flows.signal("shipped", "box")
    assert (run.result, len(made), len(set(made))) == ("box", 2, 2)


def test_each_repeat_is_asked_for_and_has_keys_of_its_own(flows, order, made):
    rounds = [0]

    async def body():
        async with asyncio.TaskGroup() as tasks:
            child = tasks.create_task(bide.child.aio(order))
            for turn in range(2):
                await bide.receive.aio("go")
                await gate.aio(turn)
        return child.result()

    gate = bide.step(name="gate")(lambda turn: 1 // (turn < rounds[0]))
    run = flows.start(as_flow(body))
    for _ in range(2):
        flows.signal("go")
        rounds[0] += 1
        assert retried(flows, run).status == "blocked"
        flows.resolve(run, "repeat")
    flows.signal("shipped", "box")
    assert (run.result, len(made), len(set(made))) == ("box", 3, 3)


def test_a_repeat_is_not_offered_until_the_childs_compensation_has_ended(flows, made):
    undo = bide.step(name="undo", queue="slow")(lambda: made.append("undone"))
    book = bide.effect(name="book")(lambda: made.append("booked"))
    inner = bide.flow(name="inner")(lambda: [bide.compensate(undo), book(), bide.receive("never")])
    queues.pause(["slow"])
    run, mend = beside_a_failure(flows, lambda: bide.child.aio(inner))
    mend()
    assert retried(flows, run).row.actions.get().resolutions == ["look_again", "fail"]
    queues.resume()
    flows.settle()
    flows.resolve(run, "look_again")
    flows.resolve(run, "repeat")
    assert made == ["booked", "undone", "booked"]


def test_a_child_that_succeeded_all_the_same_gives_its_result(flows, order, made):
    run, mend = beside_a_failure(flows, lambda: bide.child.aio(order))
    Run.objects.filter(flow="order").update(status="succeeded", result='"just in time"')
    mend()
    assert (retried(flows, run).result, len(made)) == ("just in time", 1)


def test_a_child_that_the_flow_gave_up_on_is_not_begun(flows, order, pay, broken):
    hold(order)

    async def impatient():
        try:
            await asyncio.wait_for(bide.child.aio(order), 60)
        except TimeoutError:
            return "late"

    run = flows.start(as_flow(lambda: bide.gather(lambda: pay(1), impatient)))
    flows.advance("2m")
    broken.clear()
    assert (retried(flows, run).result, Run.objects.filter(flow="order").count()) == ([1, "late"], 1)


def test_a_signal_that_came_too_late_does_not_change_what_the_flow_decided(flows, pay, broken):
    async def impatient():
        try:
            return await asyncio.wait_for(bide.receive.aio("reply"), 60)
        except TimeoutError:
            return "late"

    run = flows.start(as_flow(lambda: bide.gather(lambda: pay(1), impatient)))
    flows.advance("2m")
    flows.signal("reply", "in time")
    broken.clear()
    assert retried(flows, run).result == [1, "late"]


def test_a_race_that_ended_with_the_error_stays_decided(flows, broken):
    load = bide.step(name="load")(lambda: 1 // (not broken))

    def work():
        return bide.sleep(1) or (load() and bide.receive("done"))

    run = flows.start(as_flow(lambda: bide.race(work, lambda: bide.sleep("1h"))))
    flows.advance(1)
    broken.clear()
    retried(flows, run)
    flows.advance("2h")
    flows.signal("done", "late")
    assert run.result == "late"


def test_an_approval_that_a_task_group_cancelled_is_asked_again(flows):
    run, mend = beside_a_failure(flows, lambda: bide.ask.aio("Ship it?", to="ann@example.com"))
    mend()
    flows.approve(retried(flows, run).task)
    assert ("approved" in run.result, run.row.tasks.count()) == (True, 2)


def test_cancelling_the_run_closes_the_question(flows, order):
    run, mend = beside_a_failure(flows, lambda: bide.child.aio(order))
    mend()
    flows.cancel(retried(flows, run))
    assert run.row.actions.get().state == "resolved"


def test_a_retry_that_overtakes_the_cancel_of_a_child_begins_it(flows, order, made, monkeypatch):
    pause = hold(order)
    with monkeypatch.context() as late:
        late.setattr(lifecycle, "CANCEL_CHILD", DeadlineKind("run.cancel_child", "io"))
        queues.pause(["io"])
        run, mend = beside_a_failure(flows, lambda: bide.child.aio(order))
    mend()
    retry_run(run.id)
    flows.settle()
    pause.delete()
    assert (run.status, run.row.actions.count(), made) == ("waiting", 0, [])


def test_the_harness_retries_and_forks(flows, pay, broken, made):
    run = flows.start(as_flow(lambda: [pay(0), pay(1)]))
    broken.clear()
    flows.retry(run)
    fork = flows.fork(run, "pay #2", effects="repeat")
    assert (run.result, fork.result, made) == ([0, 1], [0, 1], [0, 1, 1, 1])
