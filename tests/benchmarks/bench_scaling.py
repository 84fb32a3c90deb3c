"""Runs of three steps that each wait 100 ms, with 1, 2 and 4 workers of eight threads.

A round starts 120 runs for each worker in bulk. Rounds are interleaved after a warm-up. The workers that
a round does not use are frozen.
"""

import time
from collections import defaultdict

from tests.benchmarks.rig import compare, report, rig

ROUNDS = 3
SIZES = (1, 2, 4)


def rate(cluster, side, workers):
    for n, worker in enumerate(side.workers):
        (cluster.thaw if n < workers else cluster.freeze)(worker)
    time.sleep(1.5)  # until a frozen worker's request to Redis has timed out
    began = time.perf_counter()
    side.start_many("three_calls", range(120 * workers))
    side.wait_until_finished()
    return 120 * workers / (time.perf_counter() - began)


with rig() as cluster:
    from tests.benchmarks.sides.bide_side import Bide

    side, rates = Bide(cluster, max(SIZES)), defaultdict(list)
    rate(cluster, side, max(SIZES))
    for workers in SIZES * ROUNDS:
        rates[f"Bide, {workers}"].append(rate(cluster, side, workers))

one, *more = compare("Runs a second of 100 ms steps, by workers", rates).values()
for workers, found in zip(SIZES[1:], more, strict=True):
    share = found / (one * workers)
    report(f"  {workers} workers, of linear", f"{share:.0%}", "at least 80%", share >= 0.8)
