"""A flow that cancels a payment under way, and pays another way without waiting for the first."""

import asyncio
import contextlib

import pytest

import bide
from recovery.claims.recovery_actions import choices
from recovery.control.replay_check import check_replay
from recovery.models import Call, RecoveryAction, Run
from recovery.runs.lifecycle import retry_run
from tests.recovery.engine.test_async_flows import until_a_timer_has_fired
from tests.support.flows import as_flow

paid = []


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


@bide.effect(not_applied=[LookupError])
def by_card(outcome: str) -> str:
    until_a_timer_has_fired()
    if outcome != "paid":
        raise {"declined": LookupError, "lost": ConnectionError}[outcome]
    paid.append("card")
    return "receipt"


@bide.effect
def by_cheque() -> None:
    paid.append("other")


@bide.transaction
def from_the_balance() -> None:
    paid.append("other")


@bide.flow
def by_transfer() -> None:
    by_cheque()


async def awaited(outcome):
    return await by_card.aio(outcome)


ATTEMPTS = {
    "alone": awaited,
    "in a plain map": lambda outcome: bide.map.aio(by_card, [outcome]),
    "in an async map": lambda outcome: bide.map.aio(awaited, [outcome]),
}
FALLBACKS = {
    "effect": by_cheque.aio,
    "transaction": from_the_balance.aio,
    "child": lambda: bide.child.aio(by_transfer),
}


STARTS = {
    "start": lambda: bide.start.aio(by_transfer),
    "start_many": lambda: bide.start_many.aio(by_transfer, [{}]),
}


async def give_up_on(payment):
    task = asyncio.create_task(payment)
    await asyncio.wait([task], timeout=0.1)
    task.cancel()
    return task


def start(flows, outcome, attempt=awaited, fallback=by_cheque.aio):
    async def body():
        task = await give_up_on(attempt(outcome))
        await fallback()
        await asyncio.gather(task, return_exceptions=True)

    return flows.start(as_flow(body))


@pytest.mark.parametrize("fallback", FALLBACKS)
@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_nothing_else_is_paid_if_the_cancelled_payment_is_made(flows, attempt, fallback):
    run = start(flows, "paid", ATTEMPTS[attempt], FALLBACKS[fallback])
    assert (run.status, paid, Run.objects.count()) == ("blocked", ["card"], 1)
    assert "without its result" in run.reason
    flows.resolve(run, "retry")
    assert (run.status, paid) == ("blocked", ["card"])
    flows.resolve(run, "go_on")
    assert (run.status, paid) == ("succeeded", ["card", "other"])


@pytest.mark.parametrize("fallback", STARTS)
@pytest.mark.parametrize(("outcome", "made"), [("paid", ["card"]), ("lost", []), ("declined", ["other"])])
def test_another_run_is_started_only_once_the_payment_is_declined(flows, fallback, outcome, made):
    start(flows, outcome, fallback=STARTS[fallback])
    flows.settle()
    assert (paid, Run.objects.count()) == (made, 1 + (outcome == "declined"))


def test_no_signal_sets_off_another_payment(flows):
    flows.start(bide.flow(name="waiter")(lambda: bide.receive("fall back") or by_cheque()))
    run = start(flows, "paid", fallback=lambda: bide.signal.aio("fall back"))
    flows.settle()
    assert (run.status, paid) == ("blocked", ["card"])


def test_an_operator_is_told_that_a_cancelled_payment_is_not_tried_again(flows):
    start(flows, "lost")
    assert "goes on without it instead" in choices(RecoveryAction.objects.get())["not_happened"]


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_the_other_payment_is_made_if_the_cancelled_one_is_declined(flows, fallback):
    run = start(flows, "declined", fallback=FALLBACKS[fallback])
    assert (run.status, paid) == ("succeeded", ["other"])


@pytest.mark.parametrize("attempt", ATTEMPTS)
@pytest.mark.parametrize(
    ("verdict", "status", "made"), [("happened", "blocked", []), ("not_happened", "succeeded", ["other"])]
)
def test_the_other_payment_waits_for_an_unknown_outcome(flows, attempt, verdict, status, made):
    run = start(flows, "lost", ATTEMPTS[attempt])
    assert (run.status, paid, check_replay(run.row)) == ("blocked", [], None)
    flows.resolve(run, verdict, "receipt" if verdict == "happened" else None)
    assert (run.status, paid) == (status, made)


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_a_flow_that_takes_the_late_result_goes_on(flows, attempt):
    async def body():
        receipt = await (await give_up_on(ATTEMPTS[attempt]("paid")))
        await by_cheque.aio()
        return receipt

    assert flows.start(as_flow(body)).result in ("receipt", ["receipt"])
    assert paid == ["card", "other"]


def test_a_neighbour_pays_after_a_late_result_that_the_flow_takes(flows):
    async def neighbour():
        await asyncio.sleep(0.15)
        await by_cheque.aio()

    async def body():
        return await asyncio.gather(asyncio.wait_for(by_card.aio("paid"), 0.1), neighbour())

    run = flows.start(as_flow(body))
    flows.advance(1)
    assert (run.result, paid) == (["receipt", None], ["card", "other"])


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_a_call_that_is_held_back_can_be_cancelled(flows, fallback):
    async def body():
        task = await give_up_on(by_card.aio("lost"))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(FALLBACKS[fallback](), 60)
        return await task

    run = flows.start(as_flow(body))
    flows.advance(60)
    flows.resolve(run, "happened", "receipt")
    assert (run.result, paid, Run.objects.count()) == ("receipt", [], 1)
    assert Call.objects.filter(cancelled=True).exclude(kind="timer").count() == 1


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_a_retry_makes_the_held_back_call_that_a_failure_cancelled(flows, fallback):
    broken = [True]
    load = bide.step(name="load")(lambda: 1 // (not broken))

    async def body():
        task = await give_up_on(by_card.aio("lost"))
        async with asyncio.TaskGroup() as group:
            group.create_task(FALLBACKS[fallback]())
            group.create_task(load.aio())
            group.create_task(asyncio.wait([task]))

    run = flows.start(as_flow(body))
    flows.resolve(run, "not_happened")
    assert (run.status, paid) == ("failed", [])
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.status, paid) == ("succeeded", ["other"])
