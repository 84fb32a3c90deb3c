"""The benchmark `runs`, with an effect as the third call. DBOS has no effects, and keeps its step."""

from tests.benchmarks.rig import rig
from tests.benchmarks.throughput import DBOS_AT_ONCE, measure

with rig() as cluster:
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.dbos_side import Dbos

    sides = [Bide(cluster), Dbos(cluster, at_once=DBOS_AT_ONCE)]
    measure(sides, {"in batches of 50": None}, "Runs with an effect a second", "booking")
    sides[1].close()
