"""Bide and its peers behind one face. Each runs the same flows, which take one number.

three_steps(n)   three empty steps
alarm(at)        sleeps until that time, then notes how late its next step began
listen(n)        waits for a signal that holds the time of sending, and notes the same
park(n)          sleeps for 30 days
pay(n)           one effect, which notes that it began and then hangs
wide(n)          n steps of 0.1 s, 50 at a time (Bide and DBOS only, as are the next three)
booking(n)       two empty steps and an empty effect
steps(n)         n empty steps in a row
turns(n)         n turns of an empty step and a sleep of 1 ms
"""

import time
from contextlib import contextmanager
from functools import partial

import psycopg

from tests.support.ledger import eventually, ledger

SETTLE_SECONDS = 1.5


def note_lateness(since):
    ledger.note(f"late {(time.time() - since) * 1000}")


def hang_in_effect():
    """Only the first time, so that a repeat ends."""
    ledger.note("paying")
    if ledger.count("paying") == 1:
        time.sleep(600)


def take_lateness(count):
    """The milliseconds that this many flows noted."""
    eventually(lambda: len(ledger.entries) >= count, 300)
    found = [float(entry.removeprefix("late ")) for entry in ledger.entries]
    (ledger.folder / "entries").unlink()
    return found


class Side:
    name = ""
    url = ""  # of its database
    share = 1.0  # of a round's runs that it is given

    def __init__(self, cluster, workers=2):
        self.cluster = cluster
        self.workers = [self.spawn(n) for n in range(workers)]

    def spawn_module(self, module, **environment):
        worker = self.cluster.spawn(self.name, f"{__name__}.{module}", **environment)
        worker.wait_until(lambda: "ready" in worker.log.read_text())
        return worker

    def rest(self):
        """Frozen, so that its polling costs the others nothing."""
        for worker in self.workers:
            self.cluster.freeze(worker)

    @contextmanager
    def awake(self):
        """For one round, with fresh statistics and workers that have got over being frozen."""
        self.wake()
        self.analyze()
        time.sleep(SETTLE_SECONDS)
        yield
        self.rest()

    def wake(self):
        for worker in self.workers:
            self.cluster.thaw(worker)

    def analyze(self):
        if self.url:
            with psycopg.connect(self.url, autocommit=True) as database:
                database.execute("ANALYZE")

    def wait_until_finished(self):
        give_up = time.monotonic() + 1200
        while self.unfinished():
            assert time.monotonic() < give_up, f"{self.name} did not finish"
            time.sleep(0.02)

    def failed(self):
        return False

    def close(self):
        pass


@contextmanager
def every_side(cluster, **dbos_options):
    """Bide, DBOS and, where it is installed, Temporal. All are at rest."""
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.dbos_side import Dbos
    from tests.benchmarks.sides.temporal_side import CLI, Temporal

    if not CLI.candidates():
        print("Temporal is skipped: put `temporal` on PATH (conda-forge has it as temporalio-cli).")
    sides = []
    try:
        for kind in [Bide, partial(Dbos, **dbos_options), *[Temporal for _ in CLI.candidates()[:1]]]:
            sides.append(kind(cluster))
            sides[-1].rest()
        yield sides
    finally:
        for side in sides:
            side.close()
