"""50,000 timers due in the same second, against 2,000.

One run is parked on a timer and copied in SQL. Two workers then resume them all, and each takes one step.
The rate runs from the first timer's time to the last finish. The ordinary rate is that of the small burst,
measured before and after. Memory is the most that a worker holds, read five times a second.
"""

import statistics
import sys
import time

from tests.benchmarks.rig import megabytes, report, rig, spread
from tests.benchmarks.run_copies import copy_run, settle
from tests.support.ledger import eventually

LARGE = int(sys.argv[1]) if sys.argv[1:] else 50_000
SMALL = 2000
BRING_FORWARD = """
WITH moved AS (
    UPDATE bide_call SET due_at = to_timestamp(%s) + floor(random() * 1000) * interval '1 ms'
    WHERE state = 'waiting' RETURNING id, due_at
)
UPDATE bide_deadline d SET due_at = moved.due_at FROM moved
WHERE d.kind = 'wait.due' AND d.key = moved.id::text
"""
NOT_ONCE = """
SELECT count(*) FROM bide_run r WHERE status <> 'succeeded' OR revision <> 1
    OR (SELECT count(*) FROM bide_segment WHERE run_id = r.id) <> 2
    OR (SELECT sum(attempts) FROM bide_call WHERE run_id = r.id AND kind = 'step') <> 1
"""


def burst(cluster, side, count):
    """Runs a second, and the most megabytes in a worker."""
    side.start("park", 0)
    eventually(lambda: not side.busy())
    ((run_id,),) = cluster.sql("SELECT id FROM bide_run WHERE status = 'waiting'")
    copy_run(cluster.database_url, run_id, count - 1)
    settle(cluster.database_url)
    due, most = time.time() + 3 + count / 4000, 0
    cluster.sql(BRING_FORWARD, due)
    assert time.time() < due
    while side.unfinished():
        most = max(most, *map(megabytes, side.workers))
        time.sleep(0.2)
    ((last,),) = cluster.sql("SELECT max(finished_at) FROM bide_run")
    return count / (last.timestamp() - due), most


with rig() as cluster:
    from tests.benchmarks.sides.bide_side import Bide

    side = Bide(cluster)
    _, before, (rate, memory), after = (burst(cluster, side, count) for count in (500, SMALL, LARGE, SMALL))
    ((faulty,),) = cluster.sql(NOT_ONCE)

ordinary = [before[0], after[0]]
report(f"Resumes a second, {SMALL:,} timers at once", spread(ordinary))
ratio, growth = rate / statistics.median(ordinary), memory / before[1] - 1
report(
    f"Resumes a second, {LARGE:,} timers at once", f"{rate:.0f} ({ratio:.2f} times)", "no fewer", ratio >= 1
)
report("  runs that did not resume exactly once", f"{faulty}", "0", faulty == 0)
report(
    f"  worker memory over the small burst's ({before[1]:.0f} MB)",
    f"{growth:+.1%}",
    "within 5%",
    growth <= 0.05,
)
