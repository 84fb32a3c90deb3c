"""How soon a waiting run goes on: after its timer's time, and after a signal is sent.

Each side has two worker processes, and rounds are interleaved after a warm-up. The clock stops as the
flow's next step begins. A round of timers has 500 due evenly over 10 s. A round of signals sends 20 a
second for 10 s, each to a run that already waits, and its clock starts before the call that sends it.
"""

import itertools
import statistics
import sys
import time
from collections import defaultdict

from tests.benchmarks.rig import compare, p99, report, rig
from tests.benchmarks.sides import every_side, take_lateness
from tests.support.ledger import eventually

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
_numbers = itertools.count()


def sleep_until(moment):
    time.sleep(max(moment - time.time(), 0))


def timers(side, count=500, seconds=10):
    count = int(count * side.share)
    first = time.time() + count / (45 * side.share)
    side.start_many("alarm", [first + seconds * n / count for n in range(count)])
    eventually(lambda: not side.busy())
    assert time.time() < first, f"{side.name} was still starting runs when the first timer came due"
    sleep_until(first + seconds + 0.2)
    return take_lateness(count)


def signals(side, count=200, seconds=10):
    numbers = list(itertools.islice(_numbers, int(count * side.share)))
    side.start_many("listen", numbers)
    eventually(lambda: not side.busy())
    first = time.time() + 0.5
    for place, n in enumerate(numbers):
        sleep_until(first + seconds * place / len(numbers))
        side.signal(n, time.time())
    return take_lateness(len(numbers))


def measure(side, waits, *size):
    with side.awake():
        lateness = waits(side, *size)
        side.wait_until_finished()
    return lateness


MEASURES = {timers: ("Timer lateness", 1), signals: ("Signal to resume", 0.6)}

with rig() as cluster, every_side(cluster) as sides:
    found = {waits: defaultdict(list) for waits in MEASURES}
    for side in sides:
        measure(side, signals, 100, 0.5)
    for _, waits, side in itertools.product(range(ROUNDS), MEASURES, sides):
        found[waits][side.name].append(measure(side, waits))

for waits, (title, target) in MEASURES.items():
    worst = compare(
        f"{title}, p99, ms", {name: list(map(p99, rounds)) for name, rounds in found[waits].items()}
    )
    middles = (statistics.median(itertools.chain(*rounds)) for rounds in found[waits].values())
    report("  medians, in that order", ", ".join(f"{middle:.1f}" for middle in middles))
    ratio = worst["Bide"] / worst["DBOS"]
    report("  Bide's p99 over DBOS's", f"{ratio:.2f}", f"at most {target}", ratio <= target)
