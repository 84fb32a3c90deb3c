"""What a limit's queue costs, against plain runs on the same worker, and the memory of a large history.

A run has one empty step. Its cost is the processor time of the worker and of PostgreSQL, after its start.
"""

import statistics
import time
from pathlib import Path

import psutil

import bide
from tests.benchmarks import limit_flows
from tests.benchmarks.rig import report, rig, seconds_used, spread
from tests.support.ledger import eventually

ROUNDS, RUNS, LONG = 5, 500, 10_000
BUSY = "SELECT 1 FROM bide_deadline WHERE kind IN ('run.wake', 'run.lease', 'lane.call') LIMIT 1"


def until_idle(cluster):
    while cluster.sql(BUSY):
        time.sleep(0.1)


def milliseconds_each(cluster, worker, flow, input):
    cluster.freeze(worker)
    bide.start_many(flow, [input] * RUNS)
    database = psutil.Process(cluster.sql("SELECT pid FROM pg_stat_activity LIMIT 1")[0][0]).ppid()
    before = seconds_used(worker.pid, database)
    cluster.thaw(worker)
    until_idle(cluster)
    return (seconds_used(worker.pid, database) - before) * 1000 / RUNS


def measure_queues(cluster, worker):
    bide.start_many(limit_flows.held, [{"key": "long"}] * LONG)
    until_idle(cluster)
    sides = {
        "A plain run": lambda round: (limit_flows.plain, {}),
        "Joining an empty queue": lambda round: (limit_flows.held, {"key": str(round)}),
        f"Joining a queue of {LONG:,}": lambda round: (limit_flows.held, {"key": "long"}),
        "Queueing and then running, one at a time": lambda round: (limit_flows.in_turn, {}),
    }
    costs = {name: [] for name in sides}
    for round in range(ROUNDS):
        for name, side in sides.items():
            costs[name].append(milliseconds_each(cluster, worker, *side(round)))
    plain = costs.pop("A plain run")
    report("A plain run, ms", spread(plain, 1))
    for name, values in costs.items():
        ratios = [cost / base for cost, base in zip(values, plain, strict=True)]
        report(f"{name}, in plain runs", spread(ratios, 2), "At most 2", statistics.median(ratios) <= 2)


def megabytes_to_resume(cluster, results):
    worker = cluster.worker(limit_flows.__name__)
    run = bide.start(limit_flows.large, {"results": results})
    eventually(lambda: run.status == "waiting", 300)
    worker.kill()
    worker = cluster.worker(limit_flows.__name__)
    bide.start(limit_flows.plain).result(60)
    Path(f"/proc/{worker.pid}/clear_refs").write_text("5")
    before = psutil.Process(worker.pid).memory_info().rss
    bide.signal("go")
    assert run.result(120) == results * limit_flows.SIZE
    status = Path(f"/proc/{worker.pid}/status").read_text()
    worker.kill()
    return (int(status.partition("VmHWM:")[2].split()[0]) * 1024 - before) / 2**20


with rig() as cluster:
    worker = cluster.worker(limit_flows.__name__)
    measure_queues(cluster, worker)
    worker.kill()
    for results in (100, 400):
        peaks = [megabytes_to_resume(cluster, results) for _ in range(3)]
        report(f"Extra MiB to resume {results} results of 900 KB", spread(peaks), "Flat")
