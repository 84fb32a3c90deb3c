"""Timer lateness: 500 timers over 10 s, from the time asked for to the start of the flow's next step.

One worker serves `timers` and one `runs`, as under `bide up`. Three rounds follow a warm-up.
"""

import statistics
import time
from datetime import UTC, datetime, timedelta

import bide
from tests.benchmarks import flows
from tests.benchmarks.rig import p99, report, rig, spread


def lateness(timers, seconds):
    first = datetime.now(UTC) + timedelta(seconds=1 + timers / 80)
    times = [first + timedelta(seconds=seconds * n / timers) for n in range(timers)]
    handles = [bide.start(flows.alarm, {"at": at}) for at in times]
    time.sleep(max(times[-1].timestamp() - time.time(), 0) + 0.5)
    return [handle.result(60) for handle in handles]


with rig() as cluster:
    cluster.worker(flows.__name__, "-Q", "timers", "-c", "4")
    cluster.worker(flows.__name__, "-Q", "runs")
    lateness(100, 0.5)
    rounds = [lateness(500, 10) for _ in range(3)]
    worst = [p99(found) for found in rounds]
    report("Timer lateness, median, ms", spread([statistics.median(found) for found in rounds], 1))
    report("Timer lateness, p99, ms", spread(worst, 1), "at most 25", statistics.median(worst) <= 25)
