"""Runs of three empty steps, started one by one from another process, beside DBOS.

Both use the same PostgreSQL with durable commits and two worker processes. Rounds alternate, after one
each to warm up, and the side that is not being measured is frozen. The clock runs from the first start
to the last finish.
"""

import statistics
import sys
import time

import psycopg
from dbos import DBOSClient

import bide
from tests.benchmarks import flows, peer_dbos
from tests.benchmarks.rig import report, rig, spread
from tests.support.ledger import eventually

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1000
ROUNDS = 5
WORKERS = 2


def rate(cluster, workers, start, unfinished, runs):
    for worker in workers:
        cluster.thaw(worker)
    with psycopg.connect(cluster.database_url, autocommit=True) as observer:
        began = time.perf_counter()
        for n in range(runs):
            start(n)
        eventually(lambda: not observer.execute(unfinished).fetchone(), 300)
        took = time.perf_counter() - began
    for worker in workers:
        cluster.freeze(worker)
    return runs / took


with rig() as cluster:
    url = cluster.database_url.replace("postgres://", "postgresql://")
    ours = [cluster.worker(flows.__name__) for _ in range(WORKERS)]
    theirs = []
    for _ in range(WORKERS):
        theirs.append(cluster.spawn("dbos", peer_dbos.__name__, PEER_URL=url))
        theirs[-1].wait_until(lambda: "ready" in theirs[-1].log.read_text())
    client = DBOSClient(system_database_url=url, application_name="bench")
    options = {
        "queue_name": peer_dbos.QUEUE,
        "workflow_name": "three_steps",
        "app_version": peer_dbos.VERSION,
    }
    sides = {
        "Bide": (
            ours,
            lambda n: bide.start(flows.three_steps, {"n": n}),
            "SELECT 1 FROM bide_run WHERE status <> 'succeeded' LIMIT 1",
        ),
        "DBOS": (
            theirs,
            lambda n: client.enqueue(options, n),
            "SELECT 1 FROM dbos.workflow_status WHERE status <> 'SUCCESS' LIMIT 1",
        ),
    }
    rates = {name: [] for name in sides}
    for side in sides.values():
        rate(cluster, *side, 100)
    for _ in range(ROUNDS):
        for name, side in sides.items():
            rates[name].append(rate(cluster, *side, RUNS))
    client.destroy()

    ratio = statistics.median(rates["Bide"]) / statistics.median(rates["DBOS"])
    for name, found in rates.items():
        report(f"{name}: three-step runs a second", spread(found))
    report("Bide over DBOS", f"{ratio:.2f}", "at least 1", ratio >= 1)
