"""How the conditions of a round move each side's rate in bulk, and so the ratio between them.

Fair is as the benchmark `runs` has it. Each other condition changes one thing. Stale statistics come first,
since nothing has analysed the tables then.
"""

import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager

import psutil

from tests.benchmarks.rig import compare, report, rig
from tests.benchmarks.throughput import DBOS_AT_ONCE, ROUNDS, RUNS, one_round


@contextmanager
def just_thawed(side):
    side.analyze()
    side.wake()
    yield
    side.rest()


@contextmanager
def stale(side):
    side.analyze = lambda: None
    with side.awake():
        yield
    del side.analyze


@contextmanager
def busy(side):
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin, start_new_session=True) for _ in range(psutil.cpu_count())]
    try:
        with side.awake():
            yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


CONDITIONS = {"fair": lambda side: side.awake(), "just thawed": just_thawed, "beside a spinner a core": busy}

with rig(autovacuum="off") as cluster:
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.dbos_side import Dbos

    sides, found = (
        [Bide(cluster), Dbos(cluster, at_once=DBOS_AT_ONCE)],
        defaultdict(lambda: defaultdict(list)),
    )
    for side in sides:
        with stale(side):
            one_round(side, RUNS, 300)
    for name, condition in [("stale statistics", stale)] * ROUNDS + [*CONDITIONS.items()] * ROUNDS:
        for side in sides:
            with condition(side):
                found[name][side.name].append(one_round(side, RUNS, RUNS)[0])
    sides[1].close()

for name, rates in found.items():
    medians = compare(f"Runs a second, {name}", rates)
    report("  Bide over DBOS", f"{medians['Bide'] / medians['DBOS']:.2f}")
