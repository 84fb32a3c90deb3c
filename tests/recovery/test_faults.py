"""Real workers under faults. Each run resumes exactly once."""

import time
from datetime import timedelta

import psycopg
import pytest
from django.db import transaction
from django.utils import timezone

import bide
from recovery.deadlines import broker, queues
from recovery.deadlines.watcher import AWAKE_SECONDS
from recovery.models import Deadline, Run
from tests.recovery import worker_flows as flows
from tests.support.ledger import eventually

FLOWS = flows.__name__


def parked(handle):
    eventually(lambda: handle.status == "waiting")
    return handle


def closures(handle):
    return list(Run.objects.get(id=handle.id).segments.order_by("id").values_list("closure", flat=True))


def assert_resumed_once(handle, ledger):
    handle.result(60)
    assert ledger.count("resumed") == 1
    assert closures(handle).count("completed") == 1
    assert not Deadline.objects.exists()


def held_eta_tasks(cluster):
    return cluster.redis_client().hlen("unacked")


def test_a_rolled_back_start_and_signal_never_happen(cluster, ledger):
    cluster.worker(FLOWS)
    run = parked(bide.start(flows.listen, {"correlation": "go"}))
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        bide.start(flows.nap, {"seconds": 0})
        bide.signal("go", "rolled back")
        raise ZeroDivisionError
    with transaction.atomic():
        bide.signal("go", "committed")
    assert run.result(60) == "committed"
    assert Run.objects.count() == 1
    assert_resumed_once(run, ledger)


def test_a_lost_commit_hook_is_made_good_by_the_watch(cluster, ledger, monkeypatch):
    cluster.worker(FLOWS)
    monkeypatch.setattr(broker, "enqueue", lambda message: None)
    run = parked(bide.start(flows.listen, {"correlation": "go"}))
    bide.signal("go", "hello")
    assert_resumed_once(run, ledger)


@pytest.mark.smoke
def test_killing_the_worker_that_holds_the_eta_task(cluster, ledger):
    holder = cluster.worker(FLOWS)
    run = parked(bide.start(flows.nap, {"seconds": 4}))
    eventually(lambda: held_eta_tasks(cluster))
    holder.kill()
    assert ledger.count("resumed") == 0
    cluster.worker(FLOWS)
    assert_resumed_once(run, ledger)


def test_flushing_redis_loses_nothing(cluster, ledger):
    cluster.worker(FLOWS, "-Q", "runs")
    run = parked(bide.start(flows.nap, {"seconds": 1}))
    eventually(lambda: cluster.redis_client().llen("timers"))
    cluster.flush_redis()
    cluster.worker(FLOWS, "-Q", "timers")
    assert_resumed_once(run, ledger)


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_a_worker_that_holds_a_message_outlives_two_restarts_of_redis(cluster, ledger, pool):
    worker = cluster.worker(FLOWS, "--pool", pool, "-c", "2")
    run = parked(bide.start(flows.listen, {"correlation": "go"}))
    for _ in range(2):
        sleeper = parked(bide.start(flows.nap, {"seconds": 100}))
        eventually(lambda: held_eta_tasks(cluster))
        cluster.restart_redis()
        bide.cancel(sleeper)
    bide.signal("go", "hello")
    assert_resumed_once(run, ledger)
    assert worker.running


def test_a_worker_that_loses_redis_at_a_heartbeat_says_so_and_can_be_stopped(cluster, ledger):
    worker = cluster.worker(f"{FLOWS},tests.recovery.held_heartbeat")
    parked(bide.start(flows.listen, {"correlation": "go"}))
    ledger.note("hold the heartbeat")
    ledger.wait_for("heartbeat")
    cluster.redis.kill()
    ledger.release("heartbeat")
    eventually(lambda: "Cannot connect to" in worker.log.read_text())
    worker.ask_to_stop()
    eventually(lambda: not worker.running)


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_full_worker_whose_work_ends_while_redis_is_down_takes_work_again(cluster, ledger, pool):
    # Without gossip, a worker with no free slot reads nothing from Redis, so it cannot see Redis go.
    worker = cluster.worker(FLOWS, "--pool", pool, "-c", "1", "--without-gossip")
    run = bide.start(flows.hold_then_listen)
    ledger.wait_for("holding")
    cluster.redis.kill()
    ledger.release("holding")
    eventually(lambda: "Couldn't ack" in worker.log.read_text())
    cluster.redis.start()
    bide.signal("go", "hello")
    assert_resumed_once(run, ledger)


def test_a_crash_of_postgresql_during_a_step_does_not_repeat_it(cluster, ledger):
    worker = cluster.worker(FLOWS, BIDE_LEASE="60s")
    run = bide.start(flows.hold_then_listen)
    ledger.wait_for("holding")
    cluster.restart_postgres()
    ledger.release("holding")
    parked(run)
    cluster.restart_postgres()
    bide.signal("go", "hello")
    assert_resumed_once(run, ledger)
    assert ledger.count("holding") == 1
    assert worker.running


def test_duplicate_messages_change_nothing(cluster, ledger):
    cluster.worker(FLOWS)
    run = parked(bide.start(flows.nap, {"seconds": 3}))
    row = Deadline.objects.get()
    for _ in range(10):
        for at in (timezone.now(), row.due_at):  # some too early, and some all at once
            broker.enqueue(broker.FireMessage(row.kind, row.key, str(row.token), row.queue, at))
    assert_resumed_once(run, ledger)
    assert Run.objects.get().finished_at >= row.due_at


def test_an_eta_task_redelivered_after_the_visibility_timeout_counts_once(cluster, ledger):
    for _ in range(2):
        cluster.worker(f"{FLOWS},tests.recovery.short_visibility")
    run = bide.start(flows.nap, {"seconds": 10})
    assert_resumed_once(run, ledger)
    # BRPOP would show no difference, but each redelivery is pushed again.
    assert cluster.redis_client().info("commandstats")["cmdstat_rpush"]["calls"] >= 1


def test_plain_sql_wakes_a_sleeping_watch(cluster, ledger):
    cluster.worker(FLOWS)
    run = parked(bide.start(flows.nap, {"seconds": 86_400}))
    wait_until_asleep(cluster)
    cluster.sql("INSERT INTO bide_deadline (kind, key, due_at) VALUES ('test.mark', 'by-hand', now())")
    ledger.wait_for("fired by-hand")
    cluster.sql("UPDATE bide_call SET due_at = now(); UPDATE bide_deadline SET due_at = now()")
    assert_resumed_once(run, ledger)
    assert ledger.count("fired by-hand") == 1


def quiet_for(cluster):
    query = """SELECT extract(epoch FROM now() - max(query_start)) FROM pg_stat_activity
               WHERE starts_with(application_name, 'bide watch')"""
    return cluster.sql(query)[0][0]


def wait_until_asleep(cluster):
    eventually(lambda: quiet_for(cluster) > 2)


def test_a_slow_silent_writer_keeps_the_watch_awake(cluster, ledger):
    cluster.worker(FLOWS)
    insert = "INSERT INTO bide_deadline (kind, key, due_at) VALUES ('test.mark', %s, now())"
    with psycopg.connect(cluster.database_url) as writer:
        writer.execute(insert, ["rings"])
        writer.commit()
        writer.execute(insert, ["silent"])  # within its quiet time, so this commit will not ring
        ledger.wait_for("fired rings")
        time.sleep(AWAKE_SECONDS + 4)  # long enough for a watch without the lock to fall asleep
    ledger.wait_for("fired silent")
    assert ledger.count("fired silent") == 1


def test_250_overdue_deadlines_at_start_up_with_one_that_always_fails(cluster, ledger):
    yesterday = timezone.now() - timedelta(days=1)
    keys = ["broken", *map(str, range(249))]
    Deadline.objects.bulk_create(Deadline(kind="test.mark", key=key, due_at=yesterday) for key in keys)
    worker = cluster.worker(FLOWS)
    eventually(lambda: len(ledger.entries) >= 249 and Deadline.objects.filter(failures__gte=2).exists())
    assert sorted(ledger.entries) == sorted(f"fired {key}" for key in keys[1:])
    broken = Deadline.objects.get()
    assert broken.last_error.startswith("ValueError in MARK")
    assert "secret payload" not in broken.last_error + worker.log.read_text().replace(
        'ValueError("a secret payload")', ""
    )


def test_a_frozen_worker_that_wakes_after_takeover_is_fenced(cluster, ledger):
    first = cluster.worker(FLOWS, BIDE_LEASE="3s")
    run = bide.start(flows.hold_in_each_worker)
    ledger.wait_for(f"holding in {first.pid}")
    cluster.freeze(first)
    second = cluster.worker(FLOWS)
    ledger.wait_for(f"holding in {second.pid}")
    # The first worker's result arrives first, so only the lease can keep it out.
    ledger.release(f"holding in {first.pid}")
    cluster.thaw(first)
    eventually(lambda: "taken over" in first.log.read_text() or ledger.count("resumed"))
    ledger.release(f"holding in {second.pid}")
    assert run.result(60) == second.pid
    assert_resumed_once(run, ledger)
    assert closures(run) == ["worker-crash", "completed"]


def test_a_signal_sent_before_its_wait_is_reached_is_used_once(cluster, ledger):
    cluster.worker(FLOWS)
    run = bide.start(flows.hold_then_listen)
    ledger.wait_for("holding")
    assert bide.signal("go", "early").state == "accepted"
    ledger.release("holding")
    assert_resumed_once(run, ledger)
    assert closures(run) == ["completed"]
    parked(bide.start(flows.listen, {"correlation": "go"}))


def test_a_long_effect_keeps_its_claim_beside_an_idle_worker(cluster, ledger):
    for _ in range(2):
        cluster.worker(FLOWS, BIDE_LEASE="3s")
    run = bide.start(flows.pay_slowly)
    ledger.wait_for("paying")
    began = timezone.now()
    eventually(lambda: Run.objects.get().heartbeat_at > began + timedelta(seconds=7))
    ledger.release("paying")
    assert_resumed_once(run, ledger)
    assert ledger.count("paying") == 1


@pytest.mark.smoke
def test_an_effect_whose_worker_froze_goes_to_review_and_its_late_result_is_evidence(cluster, ledger):
    first = cluster.worker(FLOWS, BIDE_LEASE="3s")
    run = bide.start(flows.pay_slowly)
    ledger.wait_for("paying")
    cluster.freeze(first)
    ledger.release("paying")
    cluster.worker(FLOWS)
    eventually(lambda: run.status == "blocked")
    cluster.thaw(first)
    action = Run.objects.get().actions.get()
    eventually(action.evidence.filter(kind="late_result").exists)
    assert (run.status, ledger.entries) == ("blocked", ["paying"])

    from recovery.claims.recovery_actions import resolve

    with pytest.raises(bide.Conflict, match="Read its evidence again"):
        resolve(action.id, "not_happened", version=1, by="olga")
    resolve(action.id, "happened", version=2, by="olga", result="paid")
    assert_resumed_once(run, ledger)
    assert ledger.count("paying") == 1


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_sigterm_finishes_the_step_in_hand_and_hands_the_run_back(cluster, ledger, pool):
    worker = cluster.worker(FLOWS, "--pool", pool, "-c", "2")
    run = bide.start(flows.hold_then_go_on)
    ledger.wait_for("holding")
    worker.ask_to_stop()
    eventually(lambda: not cluster.watches())
    ledger.release("holding")
    eventually(lambda: not worker.running)
    assert (run.status, closures(run), ledger.entries) == ("queued", ["shutdown"], ["holding"])
    cluster.worker(FLOWS)
    assert_resumed_once(run, ledger)
    assert ledger.count("holding") == 1


def test_sigterm_puts_no_timeout_on_the_sockets_of_an_effect_in_hand(cluster, ledger):
    worker = cluster.worker(FLOWS)
    bide.start(flows.pay_over_a_socket)
    ledger.wait_for("paying")
    worker.ask_to_stop()
    eventually(lambda: not cluster.watches())
    ledger.release("paying")
    eventually(lambda: not worker.running)
    assert ledger.entries == ["paying", "timeout None"]


def test_what_comes_due_during_a_pause_fires_after_it(cluster, ledger):
    cluster.worker(FLOWS)
    run = parked(bide.start(flows.nap, {"seconds": 3}))
    queues.pause()
    eventually(lambda: not held_eta_tasks(cluster) and Deadline.objects.get().look_at < timezone.now())
    wait_until_asleep(cluster)
    assert run.status == "waiting"
    queues.resume()
    assert_resumed_once(run, ledger)


def test_a_far_deadline_is_held_by_no_worker_and_costs_no_sql(cluster, ledger):
    cluster.worker(FLOWS, BIDE_ETA_HORIZON="1s")
    run = parked(bide.start(flows.nap, {"seconds": 22}))
    busy = """SELECT max(query_start) FROM pg_stat_activity WHERE backend_type = 'client backend'
              AND datname = current_database() AND pid <> pg_backend_pid()"""
    wait_until_asleep(cluster)
    before = cluster.sql(busy)
    time.sleep(2)
    assert (cluster.sql(busy), held_eta_tasks(cluster)) == (before, 0)
    assert_resumed_once(run, ledger)


def test_a_worker_whose_clock_is_off_refuses_to_start(cluster):
    worker = cluster.spawn(
        "worker", "celery", "-A", "config", "worker", BIDE_FLOWS="tests.recovery.slow_clock"
    )
    eventually(lambda: not worker.running)
    assert "Synchronise the clocks" in worker.log.read_text()
