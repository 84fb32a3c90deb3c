"""What becomes of an async flow's other tasks when it returns, starts over or fails."""

import asyncio
import contextlib

import pytest

import bide
from recovery.control.replay_check import check_replay
from recovery.models import Receipt, Run
from recovery.runs.lifecycle import retry_run
from tests.recovery.engine.test_async_flows import until_a_timer_has_fired
from tests.support.flows import as_flow, beside_a_failure


async def returns():
    return "unpaid"


async def starts_over():
    bide.start_over({"again": True})


async def awaits_starting_over():
    await bide.start_over.aio({"again": True})


async def times_out(payment):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(payment), 0.1)


async def cancels(payment):
    task = asyncio.create_task(payment)
    await asyncio.wait([task], timeout=0.1)
    task.cancel()


@pytest.mark.parametrize("end", [returns, starts_over, awaits_starting_over])
@pytest.mark.parametrize("give_up", [times_out, cancels])
def test_a_flow_that_gave_up_on_a_payment_that_was_made_cannot_end(flows, give_up, end):
    paid = []
    pay = bide.effect(name="pay")(lambda: until_a_timer_has_fired() or paid.append("card"))

    async def body(again: bool = False):
        if not again:
            await give_up(pay.aio())
            return await end()

    run = flows.start(as_flow(body))
    assert (run.status, paid, Run.objects.count()) == ("blocked", ["card"], 1)
    assert "without its result" in run.reason
    flows.resolve(run, "go_on")
    assert (run.status, paid, Run.objects.count()) == ("succeeded", ["card"], 1 + (end is not returns))


@pytest.mark.parametrize("in_the_timeout", [True, False])
def test_a_flow_that_has_a_late_result_starts_over_with_it(flows, in_the_timeout):
    pay = bide.effect(name="pay")(lambda: until_a_timer_has_fired() or "receipt")

    async def body(receipt: str = ""):
        if receipt:
            return receipt
        async with asyncio.timeout(0.1):
            receipt = await pay.aio()
            if in_the_timeout:
                bide.start_over({"receipt": receipt})
        bide.start_over({"receipt": receipt})

    flows.start(as_flow(body))
    assert Run.objects.get(origin="continuation").result == '"receipt"'


def test_a_payment_that_was_only_left_running_is_warned_of(flows):
    pay = bide.effect(name="pay")(lambda: until_a_timer_has_fired())

    async def body():
        await asyncio.wait([asyncio.create_task(pay.aio())], timeout=0.1)

    with pytest.warns(bide.FlowWarning, match="ended before this task did"):
        assert flows.start(as_flow(body)).status == "succeeded"


@pytest.mark.parametrize("end", [starts_over, awaits_starting_over])
def test_a_signal_that_a_task_never_got_goes_to_the_continuation(flows, end):
    async def body(again: bool = False):
        listener = asyncio.create_task(bide.receive.aio("paid"))
        if again:
            return await listener
        await asyncio.wait([listener], timeout=60)
        listener.cancel()
        await end()

    flows.start(as_flow(body))
    flows.jump("2m")
    flows.signal("paid", "in full")
    assert Run.objects.get(origin="continuation").result == '"in full"'
    assert Receipt.objects.get().wait.run.origin == "continuation"


@pytest.mark.parametrize("end", [starts_over, awaits_starting_over])
def test_starting_over_waits_for_a_cancelled_task_to_clean_up(flows, end):
    done = []
    note = bide.step(name="note")(lambda what: done.append(what))

    async def holder():
        try:
            await bide.receive.aio("never")
        finally:
            await asyncio.sleep(60)
            await note.aio("cleaned up")

    async def body(again: bool = False):
        if again:
            return await note.aio("began again")
        task = asyncio.create_task(holder())
        await asyncio.sleep(1)
        task.cancel()
        try:
            await end()
        finally:
            await note.aio("went on after it had started over")

    run = flows.start(as_flow(body))
    flows.advance(1)
    assert (run.status, done, check_replay(run.row)) == ("waiting", [], None)
    flows.advance(60)
    assert done == ["cleaned up", "began again"]


def timer_or_signal():
    return bide.race.aio(lambda: bide.sleep("1h") or "timed out", lambda: bide.receive("paid"))


def signal_or_timer():
    return bide.race.aio(lambda: bide.receive("paid"), lambda: bide.sleep("1h") or "timed out")


@pytest.mark.parametrize("is_paid", [True, False])
@pytest.mark.parametrize("race", [timer_or_signal, signal_or_timer])
def test_a_race_that_a_failure_cancelled_is_still_open_after_a_retry(flows, race, is_paid):
    run, mend = beside_a_failure(flows, race)
    mend()
    retry_run(run.id)
    flows.settle()
    if is_paid:
        flows.signal("paid", "in full")
    flows.advance("1h")
    assert run.result == ("in full" if is_paid else "timed out")


def test_a_race_that_timed_out_takes_no_signal(flows):
    async def body():
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(signal_or_timer(), 60)
        return ["later", await bide.receive.aio("paid")]

    run = flows.start(as_flow(body))
    flows.advance(60)
    assert check_replay(run.row) is None
    flows.signal("paid", "in full")
    assert run.result == ["later", "in full"]
