"""Runs of three empty steps, started from another process: one by one, and in bulk.

Each side has two worker processes. Rounds are interleaved, after one each to warm up, and the sides that
are not being measured are frozen. The clock runs from the first start to the last finish. The processor
time is the whole machine's, so it includes the starter, PostgreSQL and Redis.
"""

import statistics
import sys
import time
from collections import defaultdict

import psutil

from tests.benchmarks.rig import compare, report, rig
from tests.benchmarks.sides import every_side

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5
RUNS = 1000
DBOS_AT_ONCE = 32  # in each worker: it was faster so than with 8, or with no limit
TARGETS = {"one by one": 1.5, "in bulk": 2}


def processor_seconds():
    spent = psutil.cpu_times()
    return sum(spent) - spent.idle - getattr(spent, "iowait", 0)


def measure(side, manner, runs):
    """Runs a second, and milliseconds of processor time for each."""
    with side.awake():
        began, spent = time.perf_counter(), processor_seconds()
        if manner == "in bulk":
            side.start_many("three_steps", range(runs))
        else:
            for n in range(runs):
                side.start("three_steps", n)
        side.wait_until_finished()
        return runs / (time.perf_counter() - began), (processor_seconds() - spent) * 1000 / runs


with rig() as cluster, every_side(cluster, at_once=DBOS_AT_ONCE) as sides:
    from tests.benchmarks.sides.floor import Floor

    sides.append(Floor(cluster))
    for side in reversed(sides):
        measure(side, "in bulk", int(300 * side.share))
    found = {manner: defaultdict(list) for manner in TARGETS}
    for _ in range(ROUNDS):
        for manner in TARGETS:
            for side in sides:
                found[manner][side.name].append(measure(side, manner, int(RUNS * side.share)))

for manner, target in TARGETS.items():
    rates = {name: [rate for rate, _ in rounds] for name, rounds in found[manner].items()}
    medians = compare(f"Runs a second, started {manner}", rates)
    costs = (statistics.median(cost for _, cost in rounds) for rounds in found[manner].values())
    report("  processor ms a run, in that order", ", ".join(f"{cost:.1f}" for cost in costs))
    ratio = medians["Bide"] / medians["DBOS"]
    report("  Bide over DBOS", f"{ratio:.2f}", f"at least {target}", ratio >= target)
