"""What 5,000 open `?wait=` requests cost one web process, and the runs that are started beside them.

Each poll waits for a parked run of its own. A round times 100 starts with no poll open, then four a second
while the polls arrive all at once, and 100 more while they are held. A start is `POST /runs`, timed to its
answer. One worker runs what is started.
"""

import logging
import statistics
import sys
import time
from collections import defaultdict

import httpx
import psutil

from tests.benchmarks.rig import megabytes, p99, report, rig, spread
from tests.support.ledger import eventually
from tests.support.polls import Polls, answer_on

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5
POLLS = int(sys.argv[2]) if sys.argv[2:] else 5000
FLOWS = "tests.recovery.worker_flows"


def start(pause=0.02):
    time.sleep(pause)
    began = time.perf_counter()
    api.post("/runs", json={"flow": "nap", "input": {"seconds": 0}}).raise_for_status()
    return (time.perf_counter() - began) * 1000


def time_starts(when, timings):
    found[f"A start {when}, median, ms"].append(statistics.median(timings))
    found[f"A start {when}, p99, ms"].append(p99(timings))


def requests_counted():
    return sum(int(count) for count in counts.mget(counts.keys("bide:rate:*")) if count)


def one_round(polls, waiting):
    time_starts("with no poll", [start() for _ in range(100)])
    files = process.num_fds()

    counts.delete(*counts.keys("bide:rate:*"))
    began, timings = time.monotonic(), []
    opened = [polls.open(f"/runs/{run.id}") for run in waiting]
    while requests_counted() < POLLS + len(timings):
        timings.append(start(0.22))
        assert time.monotonic() - began < 60, "the polls ran out before all had been taken in"
    found["Polls taken in, a second"].append(POLLS / (time.monotonic() - began))
    time_starts("while they arrive", timings)

    time_starts("while they are held", [start() for _ in range(100)])
    used = sum(process.cpu_times()[:2])
    time.sleep(5)
    found["Held: processor, %"].append((sum(process.cpu_times()[:2]) - used) / 5 * 100)
    found["Held: threads"].append(process.num_threads())
    found["Held: memory above the first round's start, MiB"].append(megabytes(web) - memory)
    assert time.monotonic() - began < 60, "the polls ran out before they had been measured"

    began = time.perf_counter()
    bide.cancel(waiting[0].id)
    assert answer_on(opened[0])[1]["status"] == "cancelled"
    found["From a cancel to its poll's answer, ms"].append((time.perf_counter() - began) * 1000)

    polls.hang_up()
    eventually(lambda: process.num_fds() < files + 20)
    time.sleep(1)


with rig() as cluster:
    import bide
    from recovery.models import Run
    from tests.recovery.worker_flows import listen
    from tests.support.api import person

    logging.disable(logging.INFO)
    key = person("ann").key
    cluster.worker(FLOWS)
    runs = bide.start_many(listen, [{"correlation": f"never {n}"} for n in range(POLLS + ROUNDS)])
    eventually(lambda: Run.objects.filter(status="waiting").count() == len(runs), 600)
    web = cluster.web(FLOWS, UVICORN_ACCESS_LOG="false")
    api = httpx.Client(base_url=f"{web.url}/api/v1", headers={"Authorization": f"Bearer {key}"}, timeout=60)
    process, counts, found = psutil.Process(web.pid), cluster.redis_client(), defaultdict(list)
    for _ in range(30):
        start()
    memory = megabytes(web)
    for number in range(ROUNDS):
        with Polls(web, key) as polls:
            one_round(polls, runs[number : number + POLLS])

for measure, values in found.items():
    report(measure, spread(values, 1))
medians = {measure: statistics.median(values) for measure, values in found.items()}
ratio = medians["A start while they are held, median, ms"] / medians["A start with no poll, median, ms"]
report("A start while they are held, over one with no poll", f"{ratio:.2f}", "at most 1.1", ratio <= 1.1)
