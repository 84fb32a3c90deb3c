"""One large run at a time, beside DBOS: the seconds from its start to its end, on two workers."""

import os
import time
from collections import defaultdict

from tests.benchmarks.rig import compare, report, rig

ROUNDS = int(os.environ.get("ROUNDS", 1))
SHAPES = {
    "1,000 steps of 0.1 s, 50 at a time": ("wide", 1000),
    "10,000 steps in a row": ("steps", 10_000),
    "10,000 turns of a step and a sleep of 1 ms": ("turns", 10_000),
}


def seconds(side, flow, size):
    with side.awake():
        began = time.perf_counter()
        side.start(flow, size)
        side.wait_until_finished()
        return time.perf_counter() - began


with rig() as cluster:
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.dbos_side import Dbos

    sides = [Bide(cluster), Dbos(cluster)]
    for side in sides:
        seconds(side, "wide", 100)
    for title, shape in SHAPES.items():
        found = defaultdict(list)
        for side in sides * ROUNDS:
            found[side.name].append(seconds(side, *shape))
        medians = compare(f"{title}, s", found)
        report("  Bide's time over DBOS's", f"{medians['Bide'] / medians['DBOS']:.2f}")
    assert not any(side.failed() for side in sides)
    sides[1].close()
