"""Where the time goes between sending a signal and the next step, at the 20 a second of `latency`."""

import statistics
import time
from itertools import pairwise

from tests.benchmarks.rig import report, rig
from tests.support.ledger import eventually, ledger

WARM_UP, SIGNALS = 100, 200
STAGES = [
    "Checking and encoding the signal",
    "Its statement and commit",
    "From there to a worker's thread, through Celery",
    "The claim's statement and commit",
    "Replaying up to the step",
]

with rig() as cluster:
    import bide
    from tests.benchmarks import stage_flows

    for _ in range(2):
        cluster.worker(stage_flows.__name__)
    numbers, moments = range(WARM_UP + SIGNALS), {}
    bide.start_many("staged", [{"n": n} for n in numbers])
    eventually(lambda: not cluster.sql("SELECT FROM bide_run WHERE status <> 'waiting'"))
    cluster.sql("ANALYZE")
    for n in numbers:
        time.sleep(0.05)
        began = time.time()
        bide.signal(f"go-{n}", n)
        moments[n] = [began, *stage_flows.last_statement.times]
    eventually(lambda: len(ledger.entries) == len(numbers))
    for n, *times in map(str.split, ledger.entries):
        moments[int(n)] += map(float, times)

spans = [[later - earlier for earlier, later in pairwise(moments[n])] for n in numbers[WARM_UP:]]
for stage, seconds in zip([*STAGES, "In all"], [*zip(*spans, strict=True), map(sum, spans)], strict=True):
    report(f"{stage}, median ms", f"{statistics.median(seconds) * 1000:.2f}")
