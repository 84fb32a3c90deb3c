"""Many runs or timers at once: few messages, and still each exactly once."""

from datetime import timedelta

import psycopg
import pytest
from django.utils import timezone

import bide
from recovery.deadlines import broker
from recovery.deadlines.arm import arm
from recovery.deadlines.rearm import PAGE, crowded, rearm
from recovery.models import Call, Deadline, Run
from recovery.runs import queries, start
from recovery.runs.waits import WAIT_DUE
from tests.recovery import worker_flows
from tests.support.flows import as_flow
from tests.support.ledger import eventually


def double(n: int) -> int:
    return 2 * n


def numbered(count):
    return [{"n": n} for n in range(count)]


def test_a_bulk_start_gives_handles_in_order_and_honours_keys(flows):
    flow = as_flow(double)
    first = bide.start(flow, {"n": 50}, key="b")
    handles = bide.start_many(
        flow, iter(numbered(5)), keys=["z", "b", None, "z", None], labels={"batch": "7"}
    )
    flows.settle()
    assert [handle.result() for handle in handles] == [0, 100, 4, 0, 8]
    assert [handle.created for handle in handles] == [True, False, True, False, True]
    assert (handles[1], Run.objects.filter(labels__batch="7").count()) == (first, 3)
    assert bide.start_many(flow, []) == []


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([{"n": 1}, {"n": "two"}], {}, r"inputs\.1: input\.n"),
        (numbered(2), {"keys": ["a"]}, "one for each of the 2 inputs"),
        (numbered(2), {"keys": "ab"}, "keys: give a list"),
        ({"n": 1}, {}, "inputs: give a list"),
        (numbered(2), {"workspace": "nowhere"}, "no workspace named"),
        (numbered(2), {"keys": ["a", "taken"]}, "already belongs to a run of other"),
        (iter(dict, None), {}, "at most 10,000 runs"),
        ([{"n": 10**60}] * 2, {}, "together they are over the limit"),
    ],
)
def test_a_refused_bulk_start_starts_nothing(flows, monkeypatch, inputs, options, message):
    monkeypatch.setattr(start, "MAX_BATCH_SIZE", 100)
    bide.start(bide.flow(name="other")(double), {"n": 1}, key="taken")
    with pytest.raises(bide.BideError, match=message):
        bide.start_many(as_flow(double), inputs, **options)
    assert (Run.objects.count(), Deadline.objects.count()) == (1, 1)


def test_a_bulk_start_in_a_flow_happens_once(flows):
    part = bide.flow(name="part")(double)

    def body():
        started = bide.start_many(part, ({"n": n} for n in range(3)))
        bide.sleep("1h")
        return len(started)

    run = flows.start(as_flow(body))
    flows.advance("1h")
    assert (run.result, Run.objects.filter(flow="part", status="succeeded").count()) == (3, 3)


def test_a_backlog_needs_few_messages_and_no_help_from_the_watch(cluster, ledger):
    for _ in range(30):
        bide.start(worker_flows.pay_slowly)
    assert cluster.redis_client().llen("runs") == broker.ENOUGH_WAKES
    cluster.sql("UPDATE bide_deadline SET look_at = now() + interval '1 day'")
    cluster.worker(worker_flows.__name__, "-c", "12", BIDE_LEASE="10m")
    ledger.wait_for("paying", 12)  # more threads than there were messages
    ledger.release("paying")
    eventually(lambda: ledger.count("resumed") == 30)
    assert ledger.count("paying") == 30


@pytest.mark.slow
def test_a_backlog_of_runs_does_not_hold_up_the_timers_of_the_same_worker(cluster, ledger):
    bide.start_many(worker_flows.hold_a_moment, numbered(3))
    cluster.worker(worker_flows.__name__, "-c", "1")
    ledger.wait_for("holding 0")
    arm(worker_flows.MARK, "between")
    ledger.release("holding 0")
    eventually(lambda: len(ledger.entries) > 1)
    assert ledger.entries[1] == "fired between"


@pytest.fixture
def sent(flows, monkeypatch):
    """What would go to Redis."""
    messages = []
    monkeypatch.setattr(broker, "try_redis", lambda send, insist=False: send() or True)
    monkeypatch.setattr(broker, "_publish", lambda *message: messages.append(message))
    monkeypatch.setattr(broker, "ENOUGH_WAKES", 10**6)
    return messages


def test_timers_that_crowd_a_moment_share_an_eta_task_and_fire_in_batches(flows, sent):
    at = (flows.now + timedelta(hours=1)).replace(microsecond=50_000)
    sleepers = bide.start_many(as_flow(lambda: bide.sleep(at)), [None] * (PAGE + 10))
    asking = bide.flow(name="asks")(lambda: bide.ask("Go?", to="ann@example.com", timeout=at).outcome)
    asker = flows.start(asking)
    flows.jump(at - flows.now - timedelta(seconds=4))
    for _ in range(2):
        rearm("timers", timezone.now())
    held = [(task, eta) for task, _, _, *eta in sent if eta]
    end = at + timedelta(milliseconds=50)
    assert held == [(broker.FIRE, [at])] * broker.MAX_ETA_PER_WINDOW + [(broker.CROWDED, [end])]

    flows.jump("5s")
    sent.clear()
    for _ in range(2):
        crowded("timers", end)
    assert {handle.status for handle in sleepers} == {"queued"}
    # A task's expiry has a hook to run, so it gets a message of its own.
    fires = [arguments[1] for task, arguments, *_ in sent if arguments[0] == WAIT_DUE.name]
    assert fires == [str(asker.row.calls.get().id)]
    flows.settle()
    assert (asker.result, set(Run.objects.values_list("status", "revision"))) == (
        "expired",
        {("succeeded", 1)},
    )


def test_a_batch_passes_over_stale_tokens_and_runs_that_are_locked(cluster):
    with bide.testing.Harness() as flows:
        runs = [flows.start(as_flow(lambda: bide.sleep("1h"))) for _ in range(3)]
        keys = [str(Call.objects.get(run_id=run.id).id) for run in runs]
        tokens = {key: str(Deadline.objects.get(key=key).token) for key in keys} | {keys[0]: keys[0]}
        assert queries.fire_waits(tokens) == set()  # too early
        flows.jump("2h")
        with psycopg.connect(cluster.database_url) as other:
            other.execute("SELECT FROM bide_run WHERE id = %s FOR UPDATE", [runs[1].id])
            assert queries.fire_waits(tokens) == {keys[2]}


def test_one_mistyped_key_stops_no_other_timer_of_its_batch(transactional_db, monkeypatch):
    messages, past = [], timezone.now() - timedelta(hours=1)
    monkeypatch.setattr(broker, "_publish", lambda *message: messages.append(message))
    for key in ("THE ID", "00000000-0000-0000-0000-000000000001"):
        Deadline.objects.create(kind=WAIT_DUE.name, key=key, due_at=past, look_at=past)
    rearm("timers", timezone.now())
    assert len(messages) == 2


@pytest.mark.slow
def test_a_crowd_of_timers_all_fire_once_in_a_real_worker(cluster, ledger):
    cluster.worker(worker_flows.__name__)
    bide.start_many(worker_flows.nap, [{"seconds": 86_400}] * 150)
    eventually(lambda: Run.objects.filter(status="waiting").count() == 150)
    cluster.sql("UPDATE bide_call SET due_at = now() + '3s'; UPDATE bide_deadline SET due_at = now() + '3s'")
    eventually(lambda: not Run.objects.exclude(status="succeeded").exists())
    assert (ledger.count("resumed"), set(Run.objects.values_list("revision", flat=True))) == (150, {1})
