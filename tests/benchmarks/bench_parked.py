"""What parked runs cost: SQL and memory in idle workers, and the speed of other runs.

Each side has two workers, and DBOS polls at its default rate here. A worker's memory is read
after 1,000 runs have finished and again with runs parked on a 30-day timer. pg_stat_statements counts
every statement in each side's database during one idle minute.

Workers park the first 2,000. For the million, one parked run and one finished run of three steps are copied
in SQL. Rounds of 1,000 runs then alternate between that database and an empty one on the same server.
"""

import statistics
import sys
import time

import psutil
import psycopg
from django.db import connection

from tests.benchmarks.rig import compare, megabytes, report, rig
from tests.benchmarks.run_copies import copy_run, settle
from tests.support.ledger import eventually

MANY = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
FEW = 2000
ROUNDS = 5
SETTLE_SECONDS = 20  # the watches' last look is at the end of the last lease that they saw
COUNT = """SELECT datname, sum(calls)::int FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
           WHERE query !~ 'pg_stat_statements' GROUP BY 1"""


def memory(side):
    return statistics.mean(map(megabytes, side.workers))


def threads(side):
    return f"{statistics.mean(psutil.Process(worker.pid).num_threads() for worker in side.workers):.0f}"


def rate(side, runs=1000):
    began = time.perf_counter()
    side.start_many("three_steps", range(runs))
    eventually(lambda: not side.busy())
    return runs / (time.perf_counter() - began)


def idle_minute(cluster):
    """Statements by database."""
    time.sleep(SETTLE_SECONDS)
    with psycopg.connect(cluster.database_url, autocommit=True) as observer:
        observer.execute("SELECT pg_stat_statements_reset()")
        time.sleep(60)
        return dict(observer.execute(COUNT).fetchall())


def use(cluster, database):
    """Point this process, and the workers that it starts, at a database."""
    connection.close()
    connection.settings_dict["NAME"] = database
    cluster.database_url = f"{cluster.database_url.rpartition('/')[0]}/{database}"


def beside_dbos(cluster, ours):
    from tests.benchmarks.sides.dbos_side import Dbos

    sides, empty = {"postgres": ours, "dbos": Dbos(cluster, poll_seconds=1)}, {}
    for side in sides.values():
        rate(side)
        empty[side] = memory(side)
        side.start_many("park", range(FEW))
        eventually(lambda side=side: not side.busy())
    counts = idle_minute(cluster)
    sql = {side.name: [counts.get(database, 0)] for database, side in sides.items()}
    compare(f"SQL in an idle minute, {FEW:,} parked", sql)
    compare(
        f"MB more in a worker, {FEW:,} parked", {side.name: [memory(side) - empty[side]] for side in empty}
    )
    report("  threads, in that order", ", ".join(map(threads, empty)))
    sides["dbos"].close()
    for worker in sides["dbos"].workers:
        worker.kill()
    return empty[ours]


def with_many(cluster, ours, empty_memory):
    for status, count in (("waiting", MANY - FEW), ("succeeded", MANY - 1000)):
        ((run_id,),) = cluster.sql("SELECT id FROM bide_run WHERE status = %s LIMIT 1", status)
        copy_run(cluster.database_url, run_id, count)
    settle(cluster.database_url)
    cluster.sql("NOTIFY bide_deadlines")
    statements, growth = idle_minute(cluster).get("postgres", 0), memory(ours) / empty_memory - 1
    report(f"SQL in an idle minute, {MANY:,} parked", f"{statements}", "0", statements == 0)
    report(f"Worker memory over empty ({empty_memory:.0f} MB)", f"{growth:+.1%}", "within 5%", growth <= 0.05)


def against_empty(cluster, ours):
    ours.rest()
    use(cluster, "empty")
    sides = {"empty": type(ours)(cluster), "postgres": ours}
    rates = {database: [] for database in sides}
    for _ in range(ROUNDS + 1):
        for database, side in sides.items():
            use(cluster, database)
            with side.awake():
                rates[database].append(rate(side))
                eventually(lambda: not cluster.redis_client().exists("runs", "unacked"))
    full = f"Bide, {MANY:,} parked"
    medians = compare(
        "Runs a second, by size of database", {full: rates["postgres"][1:], "Bide, empty": rates["empty"][1:]}
    )
    ratio = medians[full] / medians["Bide, empty"]
    report(
        f"  with {MANY:,} parked and as many finished, over empty",
        f"{ratio:.2f}",
        "at least 0.9",
        ratio >= 0.9,
    )


with rig(shared_preload_libraries="pg_stat_statements", max_wal_size="8GB") as cluster:
    from tests.benchmarks.sides.bide_side import Bide

    connection.close()
    cluster.sql("CREATE DATABASE empty TEMPLATE postgres")
    cluster.sql("CREATE EXTENSION pg_stat_statements")
    ours = Bide(cluster)
    with_many(cluster, ours, beside_dbos(cluster, ours))
    against_empty(cluster, ours)
