"""Real workers, on which one run, one transaction or an outage harms no other run."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

import httpx
import psutil
import psycopg
import pytest
from django.db import connection

import bide
from recovery.claims.recovery_actions import resolve
from recovery.errors import redact
from recovery.models import Call, Deadline, RecoveryAction, Run, Segment
from tests.recovery import unruly_flows as flows
from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.races import open_transaction

FLOWS = flows.__name__


def action_of(run):
    eventually(lambda: run.status == "blocked")
    return RecoveryAction.objects.get(run_id=run.id, state="open")


def crashes():
    return Segment.objects.filter(closure="worker-crash").count()


@pytest.mark.parametrize(
    ("how", "pool", "said"), [("segfault", "threads", "signal 11"), ("exit", "processes", "status 3")]
)
def test_only_the_run_that_dies_alone_is_blamed(cluster, ledger, how, pool, said):
    first = cluster.worker(FLOWS, "--pool", pool, "-c", "4", BIDE_LEASE="2s")
    innocents = [bide.start(flows.innocent, {"gate": "working"}) for _ in range(3)]
    ledger.wait_for("working", 3)
    guilty = bide.start(flows.crash, {"how": how})
    survivor = first
    if pool == "threads":
        eventually(lambda: not first.running)
        survivor = cluster.worker(FLOWS, BIDE_LEASE="2s")
        ledger.wait_for("working", 6)
    action = action_of(guilty)
    assert (action.kind, said in action.reason, ledger.count("crashing")) == ("crash_loop", True, 3)
    assert "It was in the step " in action.reason

    resolve(action.id, "retry", version=action.version, by="olga")
    ledger.wait_for("crashing", 5)
    action_of(guilty)
    ledger.release("working")
    assert [run.result(60) for run in innocents] == ["done"] * 3
    assert survivor.running
    assert ledger.count("working") == (6 if pool == "threads" else 3)


def test_a_worker_keeps_what_it_claims_while_postgresql_has_no_connection_to_spare(cluster, ledger):
    worker = cluster.worker(FLOWS, "-Q", "runs", BIDE_LEASE="3s")
    assert bide.start(flows.quick).result(60) == "done"
    with ExitStack() as taken:
        with pytest.raises(psycopg.OperationalError, match="too many clients") as refused:
            while True:
                taken.enter_context(psycopg.connect(cluster.database_url))
        assert "too many clients" in redact(refused.value)
        run = bide.start(flows.pay, {"gate": "paying"})
        ledger.wait_for("paying")
        for claim in (Run.objects.filter(id=run.id), Call.objects.filter(run_id=run.id)):
            first_expiry = claim.get().claim_expires_at
            eventually(claim.filter(claim_expires_at__gt=first_expiry + timedelta(seconds=3)).exists, 60)
        ledger.release("paying")
        eventually(Run.objects.filter(id=run.id, status="succeeded").exists)
    assert ledger.count("paying") == 1 and worker.running


def test_a_run_is_not_blamed_for_workers_that_are_killed_around_it(cluster, ledger):
    run = bide.start(flows.innocent, {"gate": "working"})
    for times in (1, 2, 3):
        worker = cluster.worker(FLOWS, BIDE_LEASE="1s")
        ledger.wait_for("working", times)
        family = psutil.Process(worker.pid).children(recursive=True)
        os.kill(worker.pid, signal.SIGKILL)
        eventually(lambda family=family: not any(map(is_alive, family)))
    ledger.release("working")
    cluster.worker(FLOWS)
    assert run.result(60) == "done"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.smoke
def test_a_worker_keeps_its_claims_while_a_step_holds_the_gil(cluster, ledger):
    worker = cluster.worker(FLOWS, "-Q", "runs", BIDE_LEASE="2s")
    cluster.worker(FLOWS, "-Q", "timers")
    payment = bide.start(flows.pay, {"gate": "paying"})
    ledger.wait_for("paying")
    assert bide.start(flows.keep_the_gil, {"seconds": 5}).result(60) == worker.pid
    ledger.release("paying")
    assert payment.result(60) == "receipt of paying"
    assert (ledger.entries, crashes()) == (["paying", "computing"], 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_neighbour_that_holds_the_gil_uses_up_no_timeout(cluster, ledger, is_async):
    cluster.worker(FLOWS)
    innocent = bide.start(flows.timed, {"is_async": is_async})
    ledger.wait_for("timed")
    bide.start(flows.keep_the_gil, {"seconds": 6}).result(60)
    ledger.release("timed")
    assert innocent.result(60) == "in time"


def test_requests_that_wait_for_a_locked_run_leave_the_connections_to_others(cluster):
    cluster.worker(FLOWS)
    url, key = cluster.web(FLOWS).url, person("ann", "admin").key
    run = bide.start(flows.listen, {"correlation": "locked"})
    eventually(lambda: run.status == "waiting")
    post = partial(httpx.post, verify=False, headers={"Authorization": f"Bearer {key}"}, timeout=60)
    with open_transaction(lambda: bide.signal("locked", "hello")), ThreadPoolExecutor(30) as threads:
        cancels = [threads.submit(post, f"{url}/api/v1/runs/{run.id}/cancel") for _ in range(30)]
        eventually(lambda: cluster.sql("SELECT FROM pg_locks WHERE NOT granted"))
        starts = [post(f"{url}/api/v1/runs", json={"flow": flows.quick.name}) for _ in range(3)]
        assert not any(cancel.done() for cancel in cancels)
        assert [start.status_code for start in starts] == [201] * 3
        assert all("open transaction" in cancel.result().json()["detail"] for cancel in cancels)


def test_a_worker_whose_main_process_alone_is_frozen_loses_its_leases(cluster, ledger):
    first = cluster.worker(FLOWS, BIDE_LEASE="2s")
    run = bide.start(flows.innocent, {"gate": "working"})
    ledger.wait_for("working")
    os.kill(first.pid, signal.SIGSTOP)
    ledger.release("working")
    cluster.worker(FLOWS)
    assert (run.result(60), crashes()) == ("done", 1)


def test_a_step_shows_on_its_runs_page_while_it_runs(cluster, ledger, admin_client):
    cluster.worker(FLOWS)
    run = bide.start(flows.innocent, {"gate": "working"})
    url = f"/admin/recovery/run/{run.id}/change/"
    eventually(lambda: b", in the step " in admin_client.get(url).content)
    sections = admin_client.get(url).context["sections"]
    (tracks,) = [one.tracks for one in sections if hasattr(one, "tracks")]
    assert (tracks[-1].kind, tracks[-1].bars[-1].tone) == ("step", "busy")
    (steps,) = [one.rows for one in sections if getattr(one, "title", "") == "Steps"]
    assert [row[3] for row in steps] == [1]
    ledger.release("working")
    assert run.result(60) == "done"


def test_a_process_that_stalls_beyond_the_cap_is_killed(cluster, ledger):
    limits = {"BIDE_LEASE": "1s", "BIDE_STALL_TIMEOUT": "1s"}
    first = cluster.worker(FLOWS, **limits)
    run = bide.start(flows.keep_the_gil, {"seconds": 600})
    eventually(lambda: not first.running)
    survivor = cluster.worker(FLOWS, **limits)
    assert action_of(run).kind == "crash_loop"
    assert "BIDE_STALL_TIMEOUT" in first.log.read_text()
    assert survivor.running


def test_flows_that_swallow_their_halts_give_their_threads_back(cluster):
    worker = cluster.worker(FLOWS, "-c", "2")
    runs = [bide.start(flows.swallow) for _ in range(3)]
    assert [action_of(run).kind for run in runs] == ["stuck_flow"] * 3
    assert bide.start(flows.quick).result(60) == "done"
    worker.ask_to_stop()
    eventually(lambda: not worker.running)


def test_a_body_that_spins_is_blocked_and_its_worker_drains_and_exits(cluster, ledger):
    worker = cluster.worker(FLOWS, BIDE_BODY_TIMEOUT="1s")
    payment = bide.start(flows.pay, {"gate": "paying"})
    ledger.wait_for("paying")
    action = action_of(bide.start(flows.spin))
    assert (action.kind, "unruly_flows.py:" in action.reason) == ("stuck_flow", True)
    assert bide.start(flows.nap, {"seconds": 3}).result(20) == "rested"  # it serves on beside the long effect
    ledger.release("paying")
    eventually(lambda: not worker.running)
    assert (payment.result(60), worker._child.returncode) == ("receipt of paying", 70)


def test_a_prefork_child_whose_body_spins_is_replaced(cluster):
    cluster.worker(FLOWS, "--pool", "processes", "-c", "1", BIDE_BODY_TIMEOUT="1s")
    assert action_of(bide.start(flows.spin)).kind == "stuck_flow"
    assert bide.start(flows.quick).result(60) == "done"


def test_an_open_transaction_holds_up_only_the_runs_that_it_has_touched(cluster, ledger):
    cluster.worker(FLOWS, "-Q", "runs", "-c", "3", BIDE_LEASE="2s")
    cluster.worker(FLOWS, "-Q", "timers", "-c", "1")
    signalled = [
        bide.start(flows.listen_for_a_while, {"correlation": f"s{n}", "seconds": 3}) for n in range(8)
    ]
    eventually(lambda: all(run.status == "waiting" for run in signalled))
    locked, payment = (bide.start(flows.pay, {"gate": gate}) for gate in ("locked", "paying"))
    ledger.wait_for("locked"), ledger.wait_for("paying")

    def work():
        for correlation in ("early", *(f"s{n}" for n in range(8))):
            bide.signal(correlation, "hello")
        Run.objects.select_for_update().get(id=locked.id)

    with open_transaction(work):
        late = [bide.start(flows.listen, {"correlation": "early"}) for _ in range(3)]
        assert bide.start(flows.nap, {"seconds": 6}).result(20) == "rested"
        ledger.release("paying")
        assert payment.result(20) == "receipt of paying"
    ledger.release("locked")
    assert [run.result(60) for run in (*signalled, locked)] == ["hello"] * 8 + ["receipt of locked"]
    eventually(lambda: sorted(run.status for run in late) == ["succeeded", "waiting", "waiting"])
    assert (crashes(), Deadline.objects.filter(failures__gt=0).count()) == (0, 0)


@pytest.mark.parametrize("outage", ["read-only", "down"])
def test_an_outage_longer_than_a_lease_costs_no_result_and_no_claim(cluster, ledger, outage):
    for _ in range(2):
        cluster.worker(FLOWS, BIDE_LEASE="3s")
    runs = [bide.start(flows.pay, {"gate": gate}) for gate in ("returns", "goes on")]
    ledger.wait_for("returns"), ledger.wait_for("goes on")

    def read_only(value):
        cluster.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        cluster.sql("SELECT pg_reload_conf()")

    connection.close()
    read_only("on") if outage == "read-only" else cluster.postgres.kill()
    try:
        ledger.release("returns")
        time.sleep(7)
    finally:
        read_only("off") if outage == "read-only" else cluster.postgres.start()
    assert runs[0].result(60) == "receipt of returns"
    assert bide.start(flows.nap, {"seconds": 4}).result(60) == "rested"
    ledger.release("goes on")
    assert runs[1].result(60) == "receipt of goes on"
    assert (RecoveryAction.objects.count(), crashes()) == (0, 0)
