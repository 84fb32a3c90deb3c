"""Runs of three empty steps, started from another process: one by one, in batches of 50, and in bulk.

Each side has two worker processes. Rounds are interleaved, after one each to warm up, and the sides that
are not being measured are frozen. The clock runs from the first start to the last finish. The processor
time is the whole machine's, so it includes the starter, PostgreSQL and Redis. Bide is measured with its
default of 8 threads, and with as many runs at once as DBOS has.
"""

from tests.benchmarks.rig import rig
from tests.benchmarks.sides import every_side
from tests.benchmarks.throughput import DBOS_AT_ONCE, measure

with rig() as cluster, every_side(cluster, at_once=DBOS_AT_ONCE) as sides:
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.floor import Floor

    others = [Bide(cluster, threads=DBOS_AT_ONCE), Floor(cluster)]
    measure([*sides, *others], {"one by one": 1.8, "in batches of 50": 3, "in bulk": 3})
