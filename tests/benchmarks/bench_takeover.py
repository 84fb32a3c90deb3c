"""`kill -9` during an effect, with each side's default recovery.

Both workers are killed just after the effect begins, and are started again at once. The clock runs from
the kill until the effect begins a second time, or the run is blocked for review. Bide's lease is 15 s, and
so is the timeout of Temporal's activity. DBOS recovers a workflow when the same executor starts again.
"""

import time

from tests.benchmarks.rig import report, rig
from tests.benchmarks.sides import every_side
from tests.support.ledger import eventually, ledger

IN_REVIEW = """SELECT 1 FROM bide_run r JOIN bide_recovery_action a ON a.run_id = r.id
               WHERE r.status = 'blocked'"""


def takeover(cluster, side):
    """Seconds, and how often the effect was repeated."""
    side.start("pay", 0)
    ledger.wait_for("paying")
    for worker in side.workers:
        worker.kill()
    killed = time.monotonic()
    for worker in side.workers:
        worker.start()
    eventually(lambda: ledger.count("paying") > 1 or (side.name == "Bide" and cluster.sql(IN_REVIEW)))
    took = time.monotonic() - killed
    time.sleep(3)
    repeats = ledger.count("paying") - 1
    (ledger.folder / "entries").unlink()
    return took, repeats


with rig() as cluster, every_side(cluster) as sides:
    for side in sides:
        with side.awake():
            took, repeats = takeover(cluster, side)
        verdict = ("20 s, never repeated", took <= 20 and not repeats) if side.name == "Bide" else ()
        figure = f"{took:.1f} s, {'repeated' if repeats else 'not repeated'}"
        report(f"Taken over after kill -9 in an effect: {side.name}", figure, *verdict)
