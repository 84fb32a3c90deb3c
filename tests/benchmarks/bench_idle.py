"""What parked runs cost: SQL from idle workers, and their memory.

Two workers park 200 runs on a 30-day timer, and those rows are copied in SQL up to the full count. The
workers' resident memory is read with the database empty, after they have run 200 other runs, and again
with everything parked. pg_stat_statements counts every statement during an idle minute.
"""

import sys
import time

import psutil
import psycopg

import bide
from tests.benchmarks import flows
from tests.benchmarks.rig import report, rig
from tests.support.ledger import eventually

PARKED = int(sys.argv[1]) if sys.argv[1:] else 100_000
IDLE_SECONDS = 60
SETTLE_SECONDS = 20  # the watches' last look: the end of the last lease that they saw

COPY = """
WITH run AS (
    INSERT INTO bide_run (id, flow, status, input, created_at)
    SELECT gen_random_uuid(), 'park', 'waiting', '{}', now() FROM generate_series(1, %s) RETURNING id
), call AS (
    INSERT INTO bide_call (id, run_id, branch, name, count, kind, digest, state, due_at, created_at)
    SELECT gen_random_uuid(), run.id, c.branch, c.name, c.count, c.kind, c.digest, c.state, c.due_at, now()
    FROM run, (SELECT * FROM bide_call WHERE state = 'waiting' LIMIT 1) c RETURNING id, due_at
)
INSERT INTO bide_deadline (kind, key, due_at, look_at)
SELECT 'wait.due', id, due_at, due_at - interval '5 s' FROM call
"""


def memory(workers):
    return sum(psutil.Process(worker.pid).memory_info().rss for worker in workers) / len(workers) / 2**20


def park(count):
    handles = [bide.start(flows.park) for _ in range(count)]
    eventually(lambda: all(handle.status == "waiting" for handle in handles))
    return handles


with rig(shared_preload_libraries="pg_stat_statements") as cluster:
    cluster.sql("CREATE EXTENSION pg_stat_statements")
    workers = [cluster.worker(flows.__name__) for _ in range(2)]
    for handle in park(200):
        bide.cancel(handle)
    empty = memory(workers)
    park(200)
    cluster.sql(COPY, PARKED - 200)
    time.sleep(SETTLE_SECONDS)
    with psycopg.connect(cluster.database_url, autocommit=True) as observer:
        observer.execute("SELECT pg_stat_statements_reset()")
        time.sleep(IDLE_SECONDS)
        count = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query !~ 'pg_stat_statements'"
        statements = observer.execute(count).fetchone()[0]
    growth = memory(workers) / empty - 1
    report(f"Workers' SQL in an idle minute, {PARKED:,} parked", f"{statements}", "0", statements == 0)
    report(f"Worker memory over empty ({empty:.0f} MB)", f"{growth:+.1%}", "within 5%", growth <= 0.05)
