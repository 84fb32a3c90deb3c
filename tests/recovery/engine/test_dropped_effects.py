"""A flow that gives up on work in which a payment was made, however quickly, and then pays another way."""

import asyncio
import contextlib

import pytest

import bide
from recovery.control.forks import fork_run
from recovery.control.replay_check import check_replay
from recovery.models import Call, RecoveryAction, Run
from recovery.runs.lifecycle import retry_run
from tests.recovery.engine.test_abandoned_effects import by_card, by_cheque, give_up_on, nothing_paid, paid
from tests.support.flows import as_flow

__all__ = ["nothing_paid"]


@bide.effect
def at_once(order: int = 0) -> str:
    paid.append("card")
    return "receipt"


@bide.transaction
def from_credit() -> None:
    paid.append("card")


@bide.effect
def no_receipt(order: int = 0) -> None:
    paid.append("card")


async def fails():
    await asyncio.sleep(5)
    raise LookupError


async def pays_in_a_task():
    return await asyncio.create_task(at_once.aio())


async def pays_or_sleeps(order):
    return await (asyncio.sleep(60) if order else at_once.aio())


async def cancelled():
    task = asyncio.create_task(at_once.aio())
    await asyncio.sleep(5)
    task.cancel()


async def in_a_group(other):
    async with asyncio.TaskGroup() as group:
        group.create_task(at_once.aio())
        group.create_task(other)


async def beside_a_groups_body():
    async with asyncio.TaskGroup() as group:
        group.create_task(at_once.aio())
        await asyncio.sleep(60)


def beside_a_sleep(payment):
    return lambda: asyncio.gather(payment(), asyncio.sleep(60))


DROPS = {
    "gather": beside_a_sleep(at_once.aio),
    "gather of a transaction": beside_a_sleep(from_credit.aio),
    "gather of a gather": beside_a_sleep(lambda: asyncio.gather(at_once.aio())),
    "gather of a function": beside_a_sleep(pays_in_a_task),
    "gather of a map": beside_a_sleep(lambda: bide.map.aio(pays_or_sleeps, [0])),
    "gather of bare calls": lambda: bide.gather.aio(no_receipt, lambda: bide.sleep(60)),
    "gather of twins": lambda: bide.gather.aio(no_receipt.aio, lambda: asyncio.sleep(60)),
    "async map": lambda: bide.map.aio(pays_or_sleeps, [0, 1]),
    "plain map": lambda: bide.map.aio(lambda order: bide.sleep(60) if order else at_once(), [0, 1]),
    "cancel": cancelled,
    "group that times out": lambda: in_a_group(asyncio.sleep(60)),
    "group that fails": lambda: in_a_group(fails()),
    "group's body": beside_a_groups_body,
}


def falling_back(flows, attempt):
    async def body():
        with contextlib.suppress(TimeoutError, ExceptionGroup):
            async with asyncio.timeout(30):
                await attempt()
        await by_cheque.aio()

    run = flows.start(as_flow(body))
    flows.advance(30)
    return run


@pytest.mark.parametrize("drop", DROPS)
def test_nothing_else_is_paid_if_the_result_of_a_quick_payment_is_dropped(flows, drop):
    run = falling_back(flows, DROPS[drop])
    assert (run.status, paid, RecoveryAction.objects.get().kind) == ("blocked", ["card"], "dropped_effect")
    flows.resolve(run, "go_on")
    assert (run.status, paid, check_replay(run.row)) == ("succeeded", ["card", "other"], None)


async def reads_after_a_timeout():
    task = asyncio.create_task(at_once.aio())
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(task, asyncio.sleep(60)), 5)
    return task.result()


async def reads_after_a_failure():
    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(at_once.aio())
            group.create_task(fails())
    return task.result()


async def tidies_up(wait):
    task = asyncio.create_task(at_once.aio())
    await wait(task)
    task.cancel()


async def times_out_inside_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(at_once.aio())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                await asyncio.sleep(60)


async def times_out_after_a_group():
    await in_a_group(asyncio.sleep(1))
    await asyncio.sleep(60)


async def keeps_its_receipt(order=0):
    await pays_or_sleeps(order)


async def cancels_what_returned_nothing(work):
    task = asyncio.create_task(work())
    await asyncio.wait([task])
    task.cancel()


async def saga():
    async with asyncio.TaskGroup() as group:
        group.create_task(keeps_its_receipt())
        group.create_task(fails())


async def awaits_a_slow_task():
    async with asyncio.timeout(0.1):
        await asyncio.create_task(by_card.aio("paid"))


KEEPS = {
    "cancel of a reminder": lambda: cancels_what_returned_nothing(keeps_its_receipt),
    "cancel of a call with no result": lambda: cancels_what_returned_nothing(no_receipt.aio),
    "saga that keeps its receipts": saga,
    "gather that keeps its receipts": beside_a_sleep(keeps_its_receipt),
    "map that keeps its receipts": lambda: bide.map.aio(keeps_its_receipt, [0, 1]),
    "timeout around a slow task": awaits_a_slow_task,
    "result after a timeout": reads_after_a_timeout,
    "result after a failure": reads_after_a_failure,
    "cancel after await": lambda: tidies_up(lambda task: task),
    "cancel after gather": lambda: tidies_up(asyncio.gather),
    "timeout inside a group": times_out_inside_a_group,
    "timeout after a group": times_out_after_a_group,
}


@pytest.mark.parametrize("keep", KEEPS)
def test_a_flow_that_knows_of_its_payment_goes_on(flows, keep):
    assert (falling_back(flows, KEEPS[keep]).status, paid) == ("succeeded", ["card", "other"])


WAITS = {
    "bare": lambda task: task,
    "wait_for": lambda task: asyncio.wait_for(task, 20),
    "wait_for that times out too": lambda task: asyncio.wait_for(task, 0.01),
    "wait_for with no limit": lambda task: asyncio.wait_for(task, None),
    "shield": asyncio.shield,
    "wait_for a shield": lambda task: asyncio.wait_for(asyncio.shield(task), 20),
    "shield of a shield": lambda task: asyncio.shield(asyncio.shield(task)),
}


async def cancelled_payment():
    task = asyncio.create_task(by_card.aio("paid"))
    await asyncio.sleep(0.1)
    task.cancel()
    return task


@pytest.mark.parametrize("wait", WAITS)
def test_awaiting_a_cancelled_task_only_to_see_it_end_takes_no_result(flows, wait):
    async def attempt():
        task = await cancelled_payment()
        with contextlib.suppress(asyncio.CancelledError, TimeoutError):
            await WAITS[wait](task)

    assert (falling_back(flows, attempt).status, paid) == ("blocked", ["card"])


@pytest.mark.parametrize("wait", ["bare", "wait_for"])
def test_nor_does_awaiting_a_task_that_a_cancelled_wait_for_has_cancelled(flows, wait):
    async def attempt():
        task = asyncio.create_task(by_card.aio("paid"))
        await asyncio.wait([await give_up_on(asyncio.wait_for(task, 20))])
        await WAITS[wait](task)

    assert (falling_back(flows, attempt).status, paid) == ("blocked", ["card"])


@pytest.mark.parametrize("wait", WAITS)
def test_keeping_the_value_of_such_an_await_takes_the_result(flows, wait):
    async def attempt():
        receipt = await WAITS[wait](await cancelled_payment())
        assert receipt

    assert (falling_back(flows, attempt).status, paid) == ("succeeded", ["card", "other"])


@pytest.mark.parametrize("wrap", [lambda call: call, asyncio.create_task], ids=["call", "task"])
@pytest.mark.parametrize(("outcome", "all_paid"), [("paid", ["card"]), ("declined", ["other"])])
def test_a_timeout_has_not_expired_if_its_payment_was_made(flows, wrap, outcome, all_paid):
    async def body():
        with contextlib.suppress(Exception):
            async with asyncio.timeout(0.1) as limit:
                await wrap(by_card.aio(outcome))
        if limit.expired():
            await by_cheque.aio()

    assert (flows.start(as_flow(body)).status, paid) == ("succeeded", all_paid)


@pytest.mark.parametrize("cancels_it", [False, True])
def test_a_result_that_only_a_cancelled_helper_has_taken_is_still_dropped(flows, cancels_it):
    async def helper():
        task = asyncio.create_task(by_card.aio("paid"))
        if cancels_it:
            await asyncio.sleep(0.01)
            task.cancel()
        return await task

    async def attempt():
        await asyncio.gather(await give_up_on(helper()), return_exceptions=True)

    assert (falling_back(flows, attempt).status, paid) == ("blocked", ["card"])


def test_the_clean_up_runs_after_a_cancelled_payment_is_declined(flows):
    async def locked():
        try:
            await by_card.aio("declined")
        finally:
            await no_receipt.aio()

    run = falling_back(flows, lambda: asyncio.wait_for(locked(), 0.1))
    assert (run.status, Call.objects.get(name="no_receipt").state) == ("succeeded", "succeeded")


def test_one_decision_covers_the_effects_that_it_was_shown_and_no_later_one(flows):
    async def body():
        for orders in (range(3), [3]):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(at_once.aio, orders), asyncio.sleep(60)), 30)
            await by_cheque.aio()

    run = flows.start(as_flow(body))
    flows.advance(30)
    assert "and 2 more succeeded" in run.reason
    flows.resolve(run, "go_on")
    flows.advance(30)
    assert (run.status, paid) == ("blocked", ["card"] * 3 + ["other", "card"])


def test_a_fork_that_reuses_the_payment_does_not_excuse_it(flows):
    async def body():
        await give_up_on(by_card.aio("paid"))
        await by_cheque.aio()

    run = flows.start(as_flow(body))
    flows.resolve(run, "fail")
    fork = fork_run(run.id, Call.objects.get(kind="effect", name="by_card").id, effects="reuse")
    flows.settle()
    assert (Run.objects.get(id=fork).status, paid) == ("blocked", ["card"])


def test_a_retry_does_not_excuse_it(flows):
    broken = [True]
    load = bide.step(name="load")(lambda: 1 // (not broken))

    async def body():
        loading = asyncio.create_task(load.aio())
        await asyncio.wait([loading])
        await cancelled()
        await loading
        await by_cheque.aio()

    run = flows.start(as_flow(body))
    flows.advance(5)
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.status, paid) == ("blocked", ["card"])


@bide.flow
def slow_child(pays: bool = True, undone: bool = False, depth: int = 0) -> None:
    if depth:
        return bide.child(slow_child, {"depth": depth - 1})
    if undone:
        bide.compensate(by_cheque)
    if pays:
        at_once()
    return bide.sleep(60)


def by_timeout(input):
    with contextlib.suppress(bide.TimedOut):
        bide.child(slow_child, input, timeout=5)


async def by_cancel(input):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(bide.child.aio(slow_child, input), 5)


def by_race(input):
    bide.race(lambda: bide.child(slow_child, input), lambda: bide.sleep(5))


@pytest.mark.filterwarnings("ignore::bide.FlowWarning")
@pytest.mark.parametrize("give_up", [by_timeout, by_cancel, by_race])
@pytest.mark.parametrize(
    ("input", "warns"),
    [({}, True), ({"depth": 1}, True), ({"pays": False}, False), ({"undone": True}, False)],
)
def test_a_flow_is_warned_of_a_payment_in_a_child_that_it_gave_up_on(flows, give_up, input, warns):
    run = flows.start(as_flow(give_up), {"input": input})
    flows.advance(5)
    assert run.status == "succeeded"
    assert [(one.kind, "effect at_once" in one.message) for one in run.warnings] == [
        ("abandoned", True)
    ] * warns
