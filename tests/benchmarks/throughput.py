"""Measuring runs a second, for the benchmarks that compare Bide's rate with its peers'."""

import os
import statistics
import time
from collections import defaultdict

import psutil

from tests.benchmarks.rig import compare, report, seconds_used

ROUNDS = int(os.environ.get("ROUNDS", 3))
RUNS = int(os.environ.get("RUNS", 1500))
DBOS_AT_ONCE = 32  # in each worker: it was faster so than with 8, or with no limit
BATCHES = {"one by one": 1, "in batches of 50": 50, "in bulk": RUNS}
COSTS = ["processor ms a run", "of those in the workers", "of those in PostgreSQL", "ms to start one"]


def processor_seconds(side):
    spent = psutil.cpu_times()
    in_all = sum(spent) - spent.idle - getattr(spent, "iowait", 0)
    workers = seconds_used(*(worker.pid for worker in side.workers))
    return in_all, workers, seconds_used(side.cluster.postgres.pid)


def one_round(side, batch, runs, flow="three_steps"):
    """Runs a second, and then the milliseconds of each of `COSTS`."""
    before, began = processor_seconds(side), time.perf_counter()
    for first in range(0, runs, batch):
        if batch == 1:
            side.start(flow, first)
        else:
            side.start_many(flow, range(first, min(first + batch, runs)))
    starting = time.perf_counter() - began
    side.wait_until_finished()
    seconds = time.perf_counter() - began
    spent = [now - then for then, now in zip(before, processor_seconds(side), strict=True)]
    return runs / seconds, *(cost * 1000 / runs for cost in (*spent, starting))


def warm_up(sides, flow):
    for side in sides:
        side.rest()
    for side in sides:
        with side.awake():
            one_round(side, RUNS, int(500 * side.share), flow)


def measure(sides, targets, title="Runs a second", flow="three_steps"):
    """Report each manner of starting that `targets` names. The sides take turns to go first."""
    warm_up(sides, flow)
    found = {manner: defaultdict(list, {side.name: [] for side in sides}) for manner in targets}
    for number in range(ROUNDS):
        for manner in targets:
            for side in sides[:: -1 if number % 2 else 1]:
                with side.awake():
                    one = one_round(side, BATCHES[manner], int(RUNS * side.share), flow)
                found[manner][side.name].append(one)
    assert not any(side.failed() for side in sides)
    for manner, target in targets.items():
        rates = {name: [rate for rate, *_ in rounds] for name, rounds in found[manner].items()}
        medians = compare(f"{title}, started {manner}", rates)
        for place, what in enumerate(COSTS, 1):
            middles = (statistics.median(one[place] for one in rounds) for rounds in found[manner].values())
            report(f"  {what}, in that order", ", ".join(f"{middle:.2f}" for middle in middles))
        for name in (name for name in medians if name.startswith("Bide")):
            ratio = medians[name] / medians["DBOS"]
            verdict = (f"at least {target}", ratio >= target) if target else ()
            report(f"  {name} over DBOS", f"{ratio:.2f}", *verdict)
