"""Parallel steps, transactions, cancels and warm runs, on real workers."""

import pytest

import bide
from recovery.models import Call, Workspace
from tests.recovery.engine import worker_flows as flows
from tests.support.ledger import eventually

FLOWS = flows.__name__
CONNECTIONS = "SELECT FROM pg_stat_activity WHERE datname = current_database()"


def test_after_a_kill_only_the_unfinished_items_run_again(cluster, ledger):
    worker = cluster.worker(FLOWS, BIDE_LEASE="2s")
    run = bide.start(flows.mapped, {"size": 100})
    ledger.wait_for("slow", 50)
    eventually(lambda: Call.objects.filter(kind="step").count() == 50)
    assert len(cluster.sql(CONNECTIONS)) < 20
    worker.kill()
    ledger.release("slow")
    cluster.worker(FLOWS, BIDE_LEASE="2s")
    assert run.result(60) == list(range(100))
    assert (ledger.count("quick"), ledger.count("slow")) == (50, 100)


def test_a_worker_that_is_stopping_saves_the_items_in_hand(cluster, ledger):
    worker = cluster.worker(FLOWS, BIDE_PARALLEL_STEPS=2)
    run = bide.start(flows.mapped, {"size": 10})
    ledger.wait_for("slow", 2)
    worker.ask_to_stop()
    eventually(lambda: not cluster.watches())
    ledger.release("slow")
    eventually(lambda: not worker.running)
    cluster.worker(FLOWS)
    assert (run.result(60), len(ledger.entries)) == (list(range(10)), 10)


def test_a_transaction_whose_worker_is_killed_is_booked_once(cluster, ledger):
    worker = cluster.worker(FLOWS, BIDE_LEASE="2s")
    run = bide.start(flows.book)
    ledger.wait_for("booking")
    worker.kill()
    ledger.release("booking")
    cluster.worker(FLOWS, BIDE_LEASE="2s")
    run.result(60)
    assert (ledger.count("booking"), Workspace.objects.filter(name__startswith="entry").count()) == (2, 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cancel_stops_a_long_step(cluster, ledger, is_async):
    cluster.worker(FLOWS)
    run = bide.start(flows.long, {"is_async": is_async})
    ledger.wait_for("began")
    bide.cancel(run)
    eventually(lambda: ledger.count("stopped"), 30)


def test_two_workers_each_keep_a_long_run_warm(cluster, ledger):
    cluster.worker(FLOWS), cluster.worker(FLOWS)
    assert bide.start(flows.turns, {"count": 200}).result(120) == 200
    assert ledger.count("pass") < 30
