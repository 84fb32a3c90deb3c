"""What a run of three steps costs PostgreSQL, and whether that grows with the number of workers.

No flow runs. Each stand-in for a worker is a process that sends the statements of eight threads, as fast as
they are answered, so PostgreSQL has most of the machine. The runs are started in batches of 50 beforehand,
and the costs include that.
"""

import multiprocessing
import os
import time
from functools import partial

from django.db import connection
from django.utils import timezone

from tests.benchmarks.rig import report, rig, seconds_used

RUNS = int(os.environ.get("RUNS", 20_000))
THREADS = 8


def call(lease, count):
    id, now = str(new_id()), timezone.now()
    text = {"branch": "", "name": "empty", "kind": "step", "digest": "0" * 64, "state": "succeeded"}
    rest = {"result": "1", "error": "", "attempts": 1, "stop_reason": "", "summary": "", "races": []}
    flags = {"code": "", "shown": "", "read_outside": False, "cancelled": False, "inline": True}
    own = {"id": id, "run_id": lease[0], "attempt_id": lease[1], "count": count, "checksums": {"n": 1}}
    return Write(id, "calls", as_json(text | rest | flags | own | {"created_at": now, "settled_at": now}))


def release(lease, claim):
    ended = {"status": "succeeded", "closure": "completed", "result": "1", "at": timezone.now()}
    return Write(lease[1], "releases", as_json({"run": lease[0], "lease": lease[1], **ended}), claim)


def commit(writes):
    """A worker would make a write that was passed over alone. Here it is sent again."""
    claimed = []
    while writes:
        shared_writes._commit(writes)
        claimed += next((write.claimed["leased"] or [] for write in writes if write.claimed), [])
        writes = [write for write in writes if write.id and not write.is_saved]
    return claimed


def work():
    claim = partial(claiming._claim, LEASES)
    while leases := commit([Write(claim=claim) for _ in range(THREADS)]):
        while leases:
            for count in (1, 2, 3):
                commit([call(lease, count) for lease in leases])
            leases = commit([release(lease, claim) for lease in leases])


def costs():
    sizes = "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"
    return [seconds_used(cluster.postgres.pid), *map(float, cluster.sql(sizes)[0])]


with rig() as cluster:
    import bide
    from recovery.base.sql_functions import as_json
    from recovery.ids import new_id
    from recovery.runs import claiming, shared_writes
    from recovery.runs.leases import LEASES
    from recovery.runs.shared_writes import Write
    from tests.benchmarks.sides.bide_flows import three_steps

    for workers in (2, 8, 32):
        before = costs()
        for _ in range(RUNS // 50):
            bide.start_many(three_steps, [{"n": 1}] * 50)
        cluster.sql("ANALYZE")
        connection.close()
        processes = [multiprocessing.get_context("fork").Process(target=work) for _ in range(workers)]
        began = time.perf_counter()
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        rate = RUNS / (time.perf_counter() - began)
        assert not cluster.sql("SELECT FROM bide_run WHERE status <> 'succeeded'")
        seconds, log, stored = ((now - then) / RUNS for then, now in zip(before, costs(), strict=True))
        report(f"Runs a second, with {workers} workers", f"{rate:,.0f}")
        report("  PostgreSQL's processor ms a run", f"{seconds * 1000:.2f}")
        report("  KB a run, in its log and in its tables", f"{log / 1000:.1f}, {stored / 1000:.1f}")
