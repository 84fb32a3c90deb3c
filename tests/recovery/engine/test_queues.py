"""`queue=`: steps and effects that run on the workers of a named queue."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

import bide
from recovery.control.forks import fork_run
from recovery.control.replay_check import check_replay
from recovery.deadlines import queues
from recovery.deadlines.dispatcher import fire
from recovery.models import JOB_KIND, Call, Deadline, Job, Pause, RecoveryAction, Run, Straggler
from recovery.runs import warm
from recovery.runs.definitions import STEPS
from recovery.runs.jobs import follow_changed_queues
from recovery.runs.lifecycle import retry_run
from recovery.runs.status import reason
from recovery.runs.under_way import with_attempts_under_way
from tests.recovery.engine import worker_flows
from tests.support.flows import as_flow
from tests.support.ledger import eventually

KINDS = pytest.mark.parametrize("mark", [bide.step, bide.effect])


@pytest.fixture
def made():
    return []


def doubling(mark, made):
    @mark(queue="gpu")
    def double(number: int) -> int:
        made.append(number)
        return number * 2

    return double


def held(flows, body):
    """Start a run whose calls stay in the queue."""
    queues.pause(["gpu"])
    return flows.start(as_flow(body))


def claimed():
    """Claim the one job as a worker would, and return the attempt that it has yet to make."""
    Pause.objects.all().delete()
    row, attempts = Deadline.objects.get(kind=JOB_KIND), []
    fire(row.kind, row.key, str(row.token), attempts.append)
    queues.pause(["gpu"])
    return attempts[0]


def release(flows):
    queues.resume()
    flows.settle()


@KINDS
def test_the_run_parks_until_its_queue_has_run_the_call(flows, mark, made):
    @mark(queue="gpu")
    def price(amount: Decimal, card: str) -> Decimal:
        made.append(bide.run_id())
        return amount * 2

    run = held(flows, lambda: repr(price(Decimal("1.10"), card="4242-secret")))
    assert "price, on the queue gpu. The gpu queue was paused" in run.reason
    assert (Deadline.objects.get().queue, check_replay(run.row), made) == ("gpu", None, [])
    assert "secret" not in Job.objects.get().input
    Pause.objects.all().delete()
    assert "The gpu queue has no consumer. Start a worker with `-Q gpu`." in run.reason
    flows.settle()
    assert (run.result, made, Job.objects.count()) == ("Decimal('2.20')", [run.id], 0)


@KINDS
def test_retries_keep_their_budget_their_key_and_their_progress(flows, mark, made):
    @mark(queue="gpu", retries=1)
    def flaky() -> int:
        made.append((bide.idempotency_key(), bide.last_heartbeat()))
        bide.heartbeat(len(made))
        if len(made) < 4:
            raise bide.NotApplied("busy")
        return 7

    run = flows.start(as_flow(lambda: flaky()))
    flows.advance("1m")
    assert (run.status, len(made)) == ("failed", 2)
    retry_run(run.id)
    flows.advance("1m")
    assert (run.result, made) == (7, [(made[0][0], progress) for progress in (None, 1, 2, 3)])


def test_no_retry_and_timeout_reach_the_flow(flows, made):
    gate = threading.Event()

    @bide.step(queue="gpu", retries=3, no_retry=KeyError)
    def declined() -> None:
        made.append("declined")
        raise KeyError

    @bide.step(queue="gpu", timeout=0.05)
    def slow() -> None:
        gate.wait(60)

    def body():
        with pytest.raises(KeyError):
            declined()
        with pytest.raises(bide.TimedOut):
            slow()
        return "both"

    run = flows.start(as_flow(body))
    gate.set()
    assert (run.result, made) == ("both", ["declined"])


@KINDS
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_map_keeps_its_bound_and_its_order(flows, mark, made, is_warm, monkeypatch):
    monkeypatch.setattr(warm, "is_enabled", lambda: is_warm)
    monkeypatch.setattr(warm, "LEAST_CALLS", 1)
    double, passes = doubling(mark, made), []
    try:
        run = held(flows, lambda: passes.append(1) or bide.map(double, range(8), concurrency=3))
        assert Job.objects.count() == 3
        release(flows)
    finally:
        warm.drop_all()
    assert (run.result, sorted(made)) == (list(range(0, 16, 2)), list(range(8)))
    assert (len(passes) <= 2) == is_warm


def test_a_fork_runs_the_call_again_on_its_queue(flows, made):
    double = doubling(bide.step, made)
    run = flows.start(as_flow(lambda: double(double(1))))
    fork = fork_run(run.id, run.row.calls.get(count=2).id)
    flows.settle()
    assert (Run.objects.get(id=fork).result, made) == ("4", [1, 2, 2])


def with_a_limit(call):
    async def body():
        try:
            return await asyncio.wait_for(call.aio(1), 60)
        except TimeoutError:
            return "late"

    return body


@KINDS
def test_wait_for_takes_an_unclaimed_call_off_its_queue(flows, mark, made):
    run = held(flows, with_a_limit(doubling(mark, made)))
    flows.advance("2m")
    assert (Job.objects.count(), Deadline.objects.count()) == (0, 0)
    release(flows)
    assert (run.result, made) == ("late", [])


@pytest.mark.parametrize(("mark", "result"), [(bide.step, "late"), (bide.effect, 2)])
def test_wait_for_gives_up_a_claimed_step_but_never_a_claimed_effect(flows, settings, mark, result, made):
    settings.BIDE_LEASE = "10m"
    run = held(flows, with_a_limit(doubling(mark, made)))
    attempt = claimed()
    flows.advance("2m")
    attempt()
    flows.settle()
    assert (run.result, Straggler.objects.count()) == (result, 0)


def test_the_loser_of_a_race_is_not_run(flows, made):
    double = doubling(bide.step, made)
    run = held(flows, lambda: bide.race(lambda: double(1), lambda: bide.sleep("1m")))
    flows.advance("2m")
    release(flows)
    assert (run.result, made) == (None, [])


@KINDS
def test_a_call_that_an_old_worker_has_withdrawn_is_not_run(flows, mark, made):
    double = doubling(mark, made)
    held(flows, lambda: double(1))
    Call.objects.update(state="withdrawn")
    release(flows)
    assert (made, Job.objects.count()) == ([], 0)


@KINDS
def test_a_compensation_waits_for_the_call_in_hand_and_may_have_a_queue(flows, mark, made):
    double = doubling(mark, made)
    run = held(flows, lambda: bide.compensate(double, -1) or double(1))
    attempt = claimed()
    flows.cancel(run)
    release(flows)
    assert made == []
    attempt()
    flows.advance("5s")
    assert made == [1, -1]


def test_a_step_that_keeps_losing_its_worker_blocks_its_run(flows, made):
    double = doubling(bide.step, made)
    run, lost = held(flows, lambda: double(1)), []
    for _ in range(5):
        lost.append(claimed())
        assert "which is running on the queue gpu" in run.reason
        (shown,) = with_attempts_under_way(run.row, list(run.row.calls.all()))
        assert (shown.state, shown.attempts) == ("running", 1)
        flows.advance("10m")
    assert (run.status, run.row.actions.get().kind) == ("blocked", "crashed_step")
    flows.resolve(run, "retry")
    current = claimed()
    lost[0]()  # its worker was only frozen
    assert Call.objects.get().state == "waiting"
    current()
    flows.settle()
    assert run.result == 2


def test_an_effect_that_loses_its_worker_goes_to_its_check(flows, made):
    @bide.effect(queue="gpu", check=lambda: "found")
    def pay() -> str:
        made.append("paid")
        return "paid"

    run = held(flows, lambda: pay())
    claimed()
    queues.resume()
    flows.advance("10m")
    assert (run.result, made) == ("found", [])


def test_a_worker_that_lacks_the_step_claims_nothing_and_the_run_says_so(flows, made):
    double = doubling(bide.effect, made)
    run = held(flows, lambda: double(1))
    known = STEPS.pop(name := Job.objects.get().step)
    release(flows)
    assert "will be tried again: StepNotLoaded" in run.reason
    STEPS[name] = known
    flows.advance("1m")
    assert (run.result, made) == (2, [1])


def test_a_call_is_refused_if_the_worker_would_get_something_else(flows, made):
    shadowed, double = doubling(bide.step, made), doubling(bide.step, made)
    assert "Two functions are named" in flows.start(as_flow(lambda: shadowed(1))).reason
    assert "number" in flows.start(as_flow(lambda: double(1.5))).reason
    assert "Define it outside the flow" in flows.start(as_flow(lambda: doubling(bide.step, made))).reason
    assert made == []
    with pytest.raises(bide.Misuse, match="args"):
        bide.step(queue="gpu")(lambda *numbers: None)


@pytest.mark.parametrize("name", ["", "GPU", "a,b", "gpu\n", "x" * 17, 3, "runs", "celery", "unacked"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(bide.Invalid, match="queue"):
        bide.effect(queue=name)(lambda: None)


def test_operators_see_and_pause_a_named_queue(flows, admin_client, made):
    double = doubling(bide.step, made)
    run = held(flows, lambda: double(1))
    assert "on the queue gpu" in admin_client.get(f"/admin/recovery/run/{run.id}/change/").text
    due = admin_client.get("/admin/recovery/deadline/?show=due&queue__exact=gpu").text
    assert str(Job.objects.get().pk) in due
    admin_client.post("/admin/recovery/pause/")
    assert [(one.due, one.trouble) for one in queues.health()[3:]] == [(1, "It has no consumer.")]
    admin_client.post("/admin/recovery/pause/", {"paused": "gpu"})
    assert Pause.objects.get().queue == "gpu"
    call_command("resume")
    call_command("pause")
    assert Pause.objects.filter(queue="gpu").exists()
    with pytest.raises(CommandError, match="choose from"):
        call_command("pause", queue=["gpo"])


def test_after_a_kill_the_step_runs_again_and_the_effect_goes_to_review(cluster, ledger):
    def gpu():
        return cluster.worker(worker_flows.__name__, "-Q", "gpu", BIDE_LEASE="2s")

    cluster.worker(worker_flows.__name__)
    run = bide.start(worker_flows.queued)
    eventually(lambda: "has no consumer" in reason(Run.objects.get()))
    cluster.flush_redis()
    worker = gpu()
    ledger.wait_for("render"), ledger.wait_for("publish")
    assert queues.health()[3].workers == 1
    worker.kill()
    ledger.release("render"), ledger.release("publish")
    gpu()
    eventually(lambda: Call.objects.filter(kind="step", result='"half"').exists())
    eventually(lambda: run.status == "blocked")
    assert RecoveryAction.objects.get().kind == "unknown_effect"
    assert (ledger.count("render"), ledger.count("publish")) == (2, 1)


def test_a_cancel_reaches_the_step_and_its_compensation_waits_for_it(cluster, ledger):
    cluster.worker(worker_flows.__name__, "-Q", "timers,runs,gpu", BIDE_LEASE="2s")
    run = bide.start(worker_flows.queued_long)
    ledger.wait_for("began")
    bide.cancel(run)
    ledger.wait_for("cleaning")
    first = Straggler.objects.get().heartbeat_at
    eventually(lambda: Straggler.objects.get().heartbeat_at > first)
    assert ledger.entries == ["began", "stopped", "cleaning"]
    ledger.release("cleaning")
    ledger.wait_for("undone")


@pytest.mark.parametrize("given", [10, Decimal("10"), ("A", 17), {1: Decimal("2.5")}, date(2030, 1, 1), {2}])
@pytest.mark.parametrize("annotated", [False, True])
def test_a_queued_effect_and_its_check_get_what_the_flow_gave(flows, made, given, annotated):
    def pay(amount) -> None:
        made.append(repr(amount))
        raise ConnectionError

    def find(amount):
        made.append(repr(amount))

    if annotated:
        pay.__annotations__["amount"] = float if given == 10 else type(given)
    effect = bide.effect(queue="gpu", check=find)(pay)
    run = flows.start(as_flow(lambda: effect(given)))
    flows.advance("1m")
    assert (run.status, made) == ("succeeded", [repr(given)] * 2)


def test_an_argument_that_would_come_as_something_else_is_refused(flows, made):
    @dataclass
    class Parcel:
        grams: int

    @bide.step(queue="gpu")
    def weigh(parcel) -> None:
        made.append(parcel)

    @bide.step(queue="gpu")
    def weigh_typed(parcel: Parcel) -> None:
        made.append(parcel)

    run = flows.start(as_flow(lambda: [weigh_typed(Parcel(5)), weigh(Parcel(6))]))
    assert (run.status, made) == ("failed", [Parcel(5)])
    assert "input.parcel" in run.reason and "Annotate" in run.reason


@KINDS
@pytest.mark.parametrize("queue", ["", "gpu2"])
def test_a_waiting_call_follows_a_deploy_that_changes_its_queue(flows, mark, made, queue):
    double = doubling(mark, made)
    run = held(flows, lambda: double(4))
    follow_changed_queues()
    assert Call.objects.get().state == "waiting"
    STEPS[Job.objects.get().step][0].queue = queue
    follow_changed_queues()
    flows.settle()
    assert (run.result, made, Call.objects.get().queue) == (8, [4], queue)
