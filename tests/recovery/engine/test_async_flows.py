"""`async def` flows, and the twins outside them."""

import asyncio
import contextlib
import gc
import socket
import threading
import time

import pytest
from django.db import connections

import bide
from bide.testing import Harness
from recovery.control.replay_check import check_replay
from recovery.models import Call, Deadline, Receipt, Run
from recovery.runs.branch import Branch
from recovery.runs.lifecycle import retry_run


def start(flows, function):
    return flows.start(bide.flow(name="f")(function))


@bide.step
def double(number: int) -> int:
    return number * 2


def test_steps_waits_and_children_are_awaited(flows):
    @bide.flow
    async def half(number: int) -> int:
        return number // 2

    async def body():
        first, second = await asyncio.gather(double.aio(1), bide.child.aio(half, {"number": 8}))
        await asyncio.sleep(3600)
        answer = await bide.ask.aio("Go on?", "group:finance")
        return [first, second, answer.outcome, await half(2), bide.now() <= await bide.now.aio()]

    run = start(flows, body)
    assert "a timer" in run.reason
    flows.advance("1h")
    assert check_replay(run.row) is None
    flows.approve(run.task)
    assert (run.result, run.warnings) == ([2, 4, "approved", 1, True], [])


def test_a_parked_run_goes_on_after_its_flow_is_made_async(flows):
    run = start(flows, lambda: [double(1), bide.receive("go"), bide.sleep(60)])

    async def body():
        return [await double.aio(1), await bide.receive.aio("go"), await asyncio.sleep(60)]

    bide.flow(name="f")(body)
    flows.signal("go", "gone")
    flows.advance(60)
    assert (run.result, run.row.calls.count()) == ([2, "gone", None], 3)


def test_steps_overlap_and_run_off_the_flows_loop(flows):
    barrier = threading.Barrier(5, timeout=30)

    @bide.step
    def meet() -> int:
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return barrier.wait()

    async def body():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(meet.aio()) for _ in range(5)]
        return sorted(task.result() for task in tasks)

    assert start(flows, body).result == [0, 1, 2, 3, 4]


def test_wait_for_withdraws_the_task_that_it_gives_up_on(flows):
    async def body():
        try:
            return (await asyncio.wait_for(bide.ask.aio("Go on?", "group:finance"), 3600)).outcome
        except TimeoutError:
            await asyncio.sleep(1)
            return "too late"

    late, timely = start(flows, body), flows.start("f")
    task = late.task
    flows.approve(timely.task)
    flows.advance("2h")
    assert (late.result, timely.result, Deadline.objects.exists()) == ("too late", "approved", False)
    with pytest.raises(bide.Gone):
        flows.approve(task)


def test_a_signal_after_the_timeout_is_kept_however_late_the_workers_are(flows):
    async def body():
        async with asyncio.timeout(60):
            return await bide.receive.aio("paid")

    run = start(flows, body)
    flows.jump("1h")
    flows.signal("paid")
    assert (run.reason.startswith("TimeoutError"), Receipt.objects.get().state) == (True, "accepted")


def test_an_answer_that_was_accepted_is_never_dropped(flows):
    async def body():
        return (await asyncio.wait_for(bide.ask.aio("Go on?", "group:finance"), 60)).outcome

    run = start(flows, body)
    flows.jump("1h")
    flows.approve(run.task)
    assert run.result == "approved"


def until_a_timer_has_fired():
    while not Call.objects.filter(kind="timer", state="succeeded").exists():
        time.sleep(0.01)
    time.sleep(0.2)


def test_wait_for_waits_for_a_claimed_effect_and_gives_its_result(flows):
    pay = bide.effect(name="pay")(lambda: until_a_timer_has_fired() or "receipt")

    async def body():
        return [await asyncio.wait_for(pay.aio(), 0.3), await asyncio.sleep(1)]

    run = start(flows, body)
    flows.advance(1)
    assert run.result == ["receipt", None]


def test_a_timeout_that_a_claimed_effect_outlasted_stops_the_next_one(flows):
    made, receipts = [], []
    pay = bide.effect(name="pay")(lambda name: until_a_timer_has_fired() or made.append(name) or name)

    async def body():
        receipts.clear()
        async with asyncio.timeout(0.3):
            receipts.append(await pay.aio("first"))
            receipts.append(await pay.aio("second"))

    reason = "TimeoutError: its timeout of 300 ms ran out, and its last call was the effect pay."
    assert (start(flows, body).reason, made, receipts) == (reason, ["first"], ["first"])


def test_a_task_group_blocks_on_an_effect_of_unknown_outcome_although_a_sibling_failed(flows):
    began, failed = threading.Event(), threading.Event()

    @bide.effect
    def pay() -> None:
        began.set(), failed.wait(30), time.sleep(0.2)
        raise ConnectionError

    @bide.step
    def fail() -> None:
        began.wait(30), failed.set()
        raise ValueError("no")

    async def body():
        async with asyncio.TaskGroup() as group:
            group.create_task(pay.aio()), group.create_task(fail.aio())

    run = start(flows, body)
    assert run.status == "blocked"
    flows.resolve(run, "happened")
    assert "The step fail" in run.reason


def test_wait_for_cancels_an_async_step(flows):
    cancelled = threading.Event()

    @bide.step
    async def slow() -> None:
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    async def body():
        await asyncio.wait_for(slow.aio(), 0.3)

    assert (
        start(flows, body).reason == "TimeoutError: the flow gave up waiting for the step slow after 300 ms."
    )
    assert cancelled.wait(10) and Call.objects.get(name="slow").cancelled


def test_a_timeout_is_told_as_it_was_written_however_slow_the_worker(flows, monkeypatch):
    match_call = Branch.match_call
    monkeypatch.setattr(Branch, "match_call", lambda *args: (match_call(*args), time.sleep(0.1))[0])

    async def body():
        await asyncio.wait_for(bide.receive.aio("paid"), 30)

    run = start(flows, body)
    flows.advance(30)
    assert run.reason.endswith(" after 30 s.")


def test_a_retry_reopens_what_a_task_group_cancelled_for_the_failure(flows):
    broken = [True]
    load = bide.step(name="load")(lambda: 1 // (not broken))

    async def body():
        async with asyncio.TaskGroup() as group:
            calls = [bide.receive.aio("go"), asyncio.sleep(60), load.aio()]
            tasks = [group.create_task(call) for call in calls]
        return [task.result() for task in tasks]

    run = start(flows, body)
    broken.clear()
    retry_run(run.id)
    flows.signal("go", "gone")
    flows.advance(60)
    assert run.result == ["gone", None, 1]


def test_asyncios_own_queues_and_semaphores_work(flows):
    async def body():
        queue, one_at_a_time = asyncio.Queue(), asyncio.Semaphore(1)

        async def ask(title):
            async with one_at_a_time:
                await queue.put([title, (await bide.ask.aio(title, "group:a")).outcome])

        tasks = [asyncio.create_task(ask(title)) for title in "ab"]
        return [await task or await queue.get() for task in asyncio.as_completed(tasks)]

    run = start(flows, body)
    flows.approve(run.task), flows.reject(run.task)
    assert run.result == [["a", "approved"], ["b", "rejected"]]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_parking_runs_no_call_in_a_finally_block_now_or_later(flows):
    ran = []
    tidy = bide.step(name="tidy")(lambda: ran.append("tidy"))

    async def wait():
        try:
            await bide.receive.aio("go")
        finally:
            await tidy.aio()

    async def body():
        async with asyncio.TaskGroup() as group:
            group.create_task(wait())

    run = start(flows, body)
    gc.collect()
    assert (run.status, ran) == ("waiting", [])
    flows.signal("go")
    assert (run.status, ran) == ("succeeded", ["tidy"])


async def plain_step():
    return await double(1)


async def plain_wait():
    try:
        bide.sleep(1)
    except Exception:
        return "caught"


async def awaited_value():
    return await bide.now()


async def connecting():
    await asyncio.open_connection("127.0.0.1", 1)


async def threading_out():
    await asyncio.to_thread(print)


async def sleeping():
    time.sleep(0.001)


async def resolving():
    socket.getaddrinfo("127.0.0.1", 1)


async def unordered():
    return [await one for one in asyncio.as_completed([double.aio(1)])]


async def deadlocked():
    await asyncio.Event().wait()


async def swallowing():
    while True:
        try:
            async with asyncio.timeout(60):
                await bide.receive.aio("never")
        except:  # noqa: E722
            continue


@pytest.mark.filterwarnings("ignore::bide.testing.FlowWarning")
@pytest.mark.parametrize(
    ("body", "said"),
    [
        (plain_step, "Write `await double.aio(…)`"),
        (plain_wait, "Write `await bide.sleep.aio(…)`"),
        (awaited_value, "through its twin"),
        (connecting, "Move that into a @bide.step"),
        (threading_out, "run_in_executor"),
        (sleeping, "Use bide.sleep()"),
        (resolving, "uses a socket"),
        (unordered, "Give it tasks"),
        (deadlocked, "wait for each other"),
        (swallowing, "keeps catching"),
    ],
)
def test_a_mistake_stops_the_run_and_says_what_to_write(flows, body, said):
    run = start(flows, body)
    assert run.status in ("failed", "blocked") and said in run.reason
    assert not Call.objects.filter(name="double").exists()


def test_a_call_that_is_never_awaited_is_warned_of(flows):
    async def body():
        double.aio(1)

    with pytest.warns(bide.FlowWarning, match="never awaited double.aio"):
        start(flows, body)


def test_twins_work_outside_a_flow(transactional_db, monkeypatch):
    monkeypatch.delenv("DJANGO_ALLOW_ASYNC_UNSAFE")
    flow = bide.flow(name="f")(lambda: bide.receive("go"))

    @bide.step
    async def triple(number: int) -> int:
        return number * 3

    async def handler(flows):
        handle = await bide.start.aio(flow, key="one")
        with pytest.raises(bide.TimedOut):
            await handle.result.aio(0.05)
        waiting = asyncio.create_task(handle.result.aio(60))
        await bide.signal.aio("go", "gone")
        await asyncio.to_thread(lambda: (flows.settle(), connections.close_all()))
        return await waiting, await double.aio(1), await triple.aio(1)

    with Harness() as flows:
        assert asyncio.run(handler(flows)) == ("gone", 2, 3)
    assert Run.objects.count() == 1


def test_the_harness_works_in_a_thread_that_has_a_loop_of_its_own(page, flows):
    async def body():
        return [await double.aio(1), bool(bide.now())]

    assert start(flows, body).result == [2, True]
    assert start(flows, lambda: bide.map(double, [1, 2])).result == [2, 4]


def test_a_step_that_a_deploy_adds_changes_no_recorded_order(flows):
    def define(audited):
        async def body():
            late = []

            async def deadline():
                late.append(await asyncio.sleep(60))

            async def customer():
                if audited:
                    await double.aio(1)
                await bide.receive.aio("paid")
                if audited:
                    await double.aio(2)
                return "late fee" if late else "discount"

            _, verdict = await asyncio.gather(deadline(), customer())
            await bide.receive.aio("go")
            await asyncio.sleep(1)
            return verdict

        return bide.flow(name="f")(body)

    run = flows.start(define(False))
    flows.signal("paid")
    flows.advance(60)
    define(True)
    flows.signal("go")
    flows.advance(1)
    assert run.result == "discount"


def test_a_retry_gives_a_timeout_its_whole_time_again(flows):
    broken = [True]
    load = bide.step(name="load")(lambda: time.sleep(0.3) or 1 // (not broken))

    async def body():
        return await asyncio.wait_for(load.aio(), 60)

    run = start(flows, body)
    flows.advance("1h")
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert run.result == 1


async def gathered(pay):
    await asyncio.wait_for(asyncio.gather(pay.aio("card")), 0.3)


async def grouped(pay):
    async with asyncio.timeout(0.3), asyncio.TaskGroup() as group:
        group.create_task(pay.aio("card"))


async def followed(pay):
    async with asyncio.timeout(0.3):
        await pay.aio("card")
        await double.aio(1)


@pytest.mark.slow
@pytest.mark.parametrize("falls_back", [True, False])
@pytest.mark.parametrize("attempt", [gathered, grouped, followed])
def test_a_flow_that_takes_a_payment_for_timed_out_is_blocked(flows, attempt, falls_back):
    paid = []
    pay = bide.effect(name="pay")(lambda how: until_a_timer_has_fired() or paid.append(how))

    async def body():
        try:
            await attempt(pay)
        except TimeoutError:
            return await pay.aio("cheque") if falls_back else None

    run = start(flows, body)
    assert (run.status, paid) == ("blocked", ["card"]) and "without its result" in run.reason
    flows.resolve(run, "go_on")
    assert (run.status, len(paid)) == ("succeeded", 1 + falls_back)


def test_a_flow_that_reads_the_late_result_goes_on(flows):
    pay = bide.effect(name="pay")(lambda: until_a_timer_has_fired() or "receipt")

    async def body():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.3), asyncio.TaskGroup() as group:
                payment = group.create_task(pay.aio())
        first = await payment
        async with asyncio.timeout(0.1):
            second = await pay.aio()
        return [first, second]

    assert start(flows, body).result == ["receipt", "receipt"]


def test_a_task_that_is_left_behind_is_warned_of(flows):
    async def body():
        asyncio.gather(double.aio(1))

    with pytest.warns(bide.FlowWarning, match="ended before this task did"):
        start(flows, body)
