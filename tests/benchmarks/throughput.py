"""Measuring runs a second, for the benchmarks that compare Bide's rate with its peers'."""

import os
import statistics
import time
from collections import defaultdict

import psutil

from tests.benchmarks.rig import compare, report

ROUNDS = int(os.environ.get("ROUNDS", 3))
RUNS = int(os.environ.get("RUNS", 1500))
DBOS_AT_ONCE = 32  # in each worker: it was faster so than with 8, or with no limit
BATCHES = {"one by one": 1, "in batches of 50": 50, "in bulk": RUNS}


def processor_seconds():
    spent = psutil.cpu_times()
    return sum(spent) - spent.idle - getattr(spent, "iowait", 0)


def one_round(side, batch, runs):
    """Runs a second, milliseconds of the machine's processor time for each, and those to start one."""
    began, spent = time.perf_counter(), processor_seconds()
    for first in range(0, runs, batch):
        if batch == 1:
            side.start("three_steps", first)
        else:
            side.start_many("three_steps", range(first, min(first + batch, runs)))
    starting = time.perf_counter() - began
    side.wait_until_finished()
    seconds, spent = time.perf_counter() - began, processor_seconds() - spent
    return runs / seconds, spent * 1000 / runs, starting * 1000 / runs


def warm_up(sides):
    for side in sides:
        side.rest()
    for side in sides:
        with side.awake():
            one_round(side, RUNS, int(500 * side.share))


def measure(sides, targets, title="Runs a second"):
    """Report each manner of starting that `targets` names. The sides take turns to go first."""
    warm_up(sides)
    found = {manner: defaultdict(list, {side.name: [] for side in sides}) for manner in targets}
    for number in range(ROUNDS):
        for manner in targets:
            for side in sides[:: -1 if number % 2 else 1]:
                with side.awake():
                    found[manner][side.name].append(one_round(side, BATCHES[manner], int(RUNS * side.share)))
    assert not any(side.failed() for side in sides)
    for manner, target in targets.items():
        rates = {name: [rate for rate, *_ in rounds] for name, rounds in found[manner].items()}
        medians = compare(f"{title}, started {manner}", rates)
        for place, what in enumerate(["processor ms a run", "ms to start one"], 1):
            middles = (statistics.median(one[place] for one in rounds) for rounds in found[manner].values())
            report(f"  {what}, in that order", ", ".join(f"{middle:.2f}" for middle in middles))
        for name in (name for name in medians if name.startswith("Bide")):
            ratio = medians[name] / medians["DBOS"]
            verdict = (f"at least {target}", ratio >= target) if target else ()
            report(f"  {name} over DBOS", f"{ratio:.2f}", *verdict)
