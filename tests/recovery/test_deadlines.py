import os
import signal
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import psycopg
import pytest
from django.db import connection, transaction
from django.utils import timezone

import bide
from recovery.base import transactions
from recovery.deadlines import broker, queues, watcher
from recovery.deadlines.arm import arm
from recovery.deadlines.dispatcher import fire
from recovery.deadlines.rearm import rearm
from recovery.deadlines.registry import HANDLERS, deadline
from recovery.models import Deadline, Queue, Workspace
from recovery.runs.leases import LEASES
from tests.support.flows import as_flow
from tests.support.races import at_once


@pytest.fixture
def fired():
    keys = []
    deadline("test.note", Queue.IO)(keys.append)
    yield keys
    del HANDLERS["test.note"]


@pytest.fixture
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr(broker, "_publish", lambda *message: messages.append(message))
    return messages


def test_times_round_up_to_the_millisecond(db, fired):
    at = timezone.now().replace(microsecond=999_001)
    arm(HANDLERS["test.note"].kind, "k", at)
    assert Deadline.objects.get().due_at == at + timedelta(microseconds=999)


def test_the_hook_enqueues_only_what_is_near_and_only_timers_holds_an_eta(transactional_db, fired, sent):
    now = timezone.now()
    with transaction.atomic():
        for key, at in (
            ("due", None),
            ("near", now + timedelta(minutes=1)),
            ("far", now + timedelta(hours=1)),
        ):
            arm(HANDLERS["test.note"].kind, key, at)
        assert not sent
    assert [(task, args[1], queue, bool(eta)) for task, args, queue, *eta in sent] == [
        ("bide.fire", "due", "io", False),
        ("bide.forward", "near", "timers", True),
    ]
    waits = {row.key: (row.look_at - row.due_at).total_seconds() for row in Deadline.objects.all()}
    assert (waits["near"], waits["far"]) == (2, -5)


def test_a_stale_token_does_nothing(flows, fired):
    arm(HANDLERS["test.note"].kind, "k")
    stale = Deadline.objects.get().token
    arm(HANDLERS["test.note"].kind, "k")
    fire("test.note", "k", str(stale))
    assert (fired, Deadline.objects.count()) == ([], 1)
    flows.settle()
    assert (fired, Deadline.objects.count()) == (["k"], 0)


def test_a_kind_that_this_worker_does_not_know_waits_for_one_that_does(flows):
    Deadline.objects.create(kind="test.later", key="k", due_at=flows.now)
    flows.advance("1h")
    row = Deadline.objects.get()
    assert row.last_error.startswith("UnknownKind")
    assert 15 < row.failures < 30  # the backoff is capped at five minutes
    deadline("test.later")(lambda key: None)
    flows.advance("5m")
    del HANDLERS["test.later"]
    assert not Deadline.objects.exists()


def test_a_rearm_takes_turns_between_workspaces_and_sends_nothing_twice(db, sent):
    past = timezone.now() - timedelta(hours=1)
    Deadline.objects.bulk_create(
        Deadline(kind="k", key=f"{name}{n}", workspace_id=name, due_at=past, look_at=past)
        for name, count in (("flood", 350), ("quiet", 2))
        for n in range(count)
    )
    before = timezone.now()
    for _ in range(2):
        rearm("timers", before)
    for task, *_ in sent:  # it grows, as each that leaves more sends another
        if task == broker.REARM:
            rearm("timers", before)
    keys = [arguments[1] for task, arguments, _ in sent if task == broker.FIRE]
    assert len(keys) == len(set(keys)) == 352
    assert set(keys[100:102]) == {"quiet0", "quiet1"}
    Deadline.objects.all().delete()


def test_rearms_back_off_while_a_queue_does_not_answer_until_it_is_emptied(cluster, monkeypatch):
    clock, thread, times = [0.0], watcher.Watcher(), []
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def until_the_next_rearm():
        waiting = cluster.redis_client().llen("io")
        while cluster.redis_client().llen("io") == waiting:
            now = clock[0]
            clock[0] += thread._rearm_if_due("io", timezone.now() - timedelta(hours=1))
        times.append(now)

    for _ in range(8):
        until_the_next_rearm()
    cluster.flush_redis()
    until_the_next_rearm()
    assert [later - earlier for earlier, later in pairwise(times)] == [1, 2, 4, 8, 16, 30, 30, 3]


def test_the_doorbell_rings_once_for_a_busy_session_and_not_for_a_rollback(cluster):
    insert = "INSERT INTO bide_deadline (kind, key, due_at) VALUES ('k', gen_random_uuid(), now())"
    with watcher.connect("test") as listener, psycopg.connect(cluster.database_url) as writer:
        listener.execute(f"LISTEN {watcher.CHANNEL}")

        def rings():
            listener.execute("SELECT 1")
            return len(list(listener.notifies(timeout=0.2)))

        writer.execute(insert)
        writer.rollback()
        assert rings() == 0
        writer.execute(insert)
        writer.commit()
        assert rings() == 1
        writer.execute(
            "SELECT set_config('bide.quiet_until', (extract(epoch FROM now()) + 600)::text, false)"
        )
        writer.execute(insert)
        writer.commit()
        assert rings() == 0
        listener.execute("SELECT pg_advisory_lock(%s)", [watcher.NOTIFY_LOCK])  # a watch is dozing off
        writer.execute(insert)
        writer.commit()
        assert rings() == 1


def test_a_frozen_redis_does_not_fail_the_commit_and_is_then_left_alone(cluster, monkeypatch):
    flow = as_flow(lambda: None)
    os.kill(cluster.redis.pid, signal.SIGSTOP)
    try:
        first = bide.start(flow)
    finally:
        os.kill(cluster.redis.pid, signal.SIGCONT)
    tried = []
    monkeypatch.setattr(broker, "_publish", lambda *message: tried.append(message))
    second = bide.start(flow)
    assert (first.status, second.status, tried, Deadline.objects.count()) == ("queued", "queued", [], 2)


def test_a_deadlock_retries_the_transition(transactional_db):
    import threading

    Workspace.objects.bulk_create([Workspace(name="a"), Workspace(name="b")])
    both_hold_one, tries = threading.Barrier(2), []

    @transactions.transition
    def lock(first, second):
        tries.append(first)
        Workspace.objects.select_for_update().get(name=first)
        if len(tries) <= 2:
            both_hold_one.wait()
        return Workspace.objects.select_for_update().get(name=second).name

    assert at_once(lambda: lock("a", "b"), lambda: lock("b", "a")) == ["b", "a"]
    assert len(tries) == 3


def test_joining_a_transaction_leaves_its_lock_timeout_alone(flows):
    bide.start(as_flow(lambda: None))
    bide.signal("c")
    with connection.cursor() as cursor:
        cursor.execute("SHOW lock_timeout")
        assert cursor.fetchone() == ("0",)


def test_nothing_fires_in_a_paused_queue(flows):
    queues.pause(["runs"])
    handle = bide.start(as_flow(lambda: "done"))
    row = Deadline.objects.get()
    fire(row.kind, row.key, str(row.token))
    assert "paused" in bide.testing.Started(handle.id).reason
    queues.resume(["runs"])
    flows.settle()
    assert handle.result() == "done"


def test_a_crashed_segment_closes_at_its_last_heartbeat_and_progress_resets_the_count(flows):
    class Crash(BaseException):
        pass

    alive = []
    progress = bide.step(name="progress")(lambda n: n)

    @bide.flow
    def unlucky() -> int:
        for n in range(len(alive) + 1):
            progress(n)
        if len(alive) < 5:
            alive.append(1)
            raise Crash
        return len(alive)

    run = bide.testing.Started(bide.start(unlucky).id)
    for _ in range(5):
        with pytest.raises(Crash):
            flows.settle()
        flows.jump("1h")
        LEASES.lapse(run.id)
    flows.settle()
    crashed = run.row.segments.filter(closure="worker-crash")
    assert (run.result, [segment.compute_ms for segment in crashed]) == (5, [0] * 5)


def test_a_mistyped_wake_up_stops_no_run(flows):
    Deadline.objects.create(
        kind="run.wake", key="THE ID", queue="runs", due_at=flows.now - timedelta(hours=1)
    )
    assert flows.start(as_flow(lambda: "done")).result == "done"
    assert Deadline.objects.get().failures == 1
