"""How a run's cost grows with its size, on two workers, and how long parallel steps take.

The cost is the processor time of the workers and of PostgreSQL. Answers come one at a time.
"""

import os
import statistics
import time

import psutil

import bide
from tests.benchmarks import growth_flows
from tests.benchmarks.rig import report, rig, seconds_used, spread

ROUNDS = int(os.environ.get("ROUNDS", 3))
SIZES = [int(size) for size in os.environ.get("SIZES", "100 1000").split()]
KINDS = os.environ.get("KINDS", "turns async_turns races children answers").split()


def until_parked(run):
    while run.status in ("queued", "running"):
        time.sleep(0.005)


def answer_all(run):
    from humantasks.models import Task
    from humantasks.tasks.completion import answer

    until_parked(run)
    for task in Task.objects.filter(run_id=run.id):
        answer(task, "ann", "approved", None, "", {})
        until_parked(run)


def cost(kind, size, pids):
    before = seconds_used(*pids)
    run = bide.start(getattr(growth_flows, kind), {"size": size})
    if kind == "answers":
        answer_all(run)
    run.result(3600)
    return seconds_used(*pids) - before


def time_the_map(cluster):
    began, run, most = time.monotonic(), bide.start(growth_flows.mapped), 0
    while run.status != "succeeded":
        most = max(most, len(cluster.sql("SELECT FROM pg_stat_activity WHERE datname = current_database()")))
        time.sleep(0.05)
    return time.monotonic() - began, most


with rig() as cluster:
    workers = [cluster.worker(growth_flows.__name__).pid for _ in range(2)]
    database = psutil.Process(cluster.sql("SELECT pid FROM pg_stat_activity LIMIT 1")[0][0]).ppid()
    seconds, connections = zip(*(time_the_map(cluster) for _ in range(ROUNDS)), strict=True)
    report("200 steps of 0.5 s, 50 at a time, s", spread(seconds, 2), "Under 5", max(seconds) < 5)
    report("Database connections meanwhile, of both workers", spread(connections))
    for kind in KINDS:
        cost(kind, 50, [])
        small, large = zip(
            *([cost(kind, size, [*workers, database]) for size in SIZES] for _ in range(ROUNDS)), strict=True
        )
        ratios = [more / less for less, more in zip(small, large, strict=True)]
        report(f"{kind}: {SIZES[0]:,}, s", spread(small, 2))
        report(
            f"{kind}: {SIZES[1]:,}, in times that",
            spread(ratios, 1),
            "At most 13",
            statistics.median(ratios) <= 13,
        )
