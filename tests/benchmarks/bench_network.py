"""The benchmark `runs`, with 1 ms added to each round trip between the workers and PostgreSQL.

A relay process adds the delay. It shares the machine, so each round trip also costs a little processor time.
The starter reaches PostgreSQL directly.
"""

import statistics
import timeit
from urllib.parse import urlsplit

import psycopg

from bide._local.processes import free_port
from tests.benchmarks.rig import report, rig
from tests.benchmarks.throughput import DBOS_AT_ONCE, measure


def round_trip(url):
    with psycopg.connect(url, autocommit=True) as database:
        return 1000 * statistics.median(
            timeit.repeat(lambda: database.execute("SELECT"), number=1, repeat=200)
        )


with rig() as cluster:
    from tests.benchmarks.sides.bide_side import Bide
    from tests.benchmarks.sides.dbos_side import Dbos

    direct, delayed = urlsplit(cluster.database_url).port, free_port()
    relay = cluster.spawn("relay", "tests.benchmarks.relay", str(delayed), str(direct), "0.0009")
    relay.wait_until(lambda: "ready" in relay.log.read_text())

    def route(url):
        return url.replace(f":{direct}/", f":{delayed}/")

    added = round_trip(route(cluster.database_url)) - round_trip(cluster.database_url)
    report("Added to a round trip, ms", f"{added:.2f}")
    sides = [Bide(cluster, route=route), Dbos(cluster, at_once=DBOS_AT_ONCE, route=route)]
    measure(sides, dict.fromkeys(["one by one", "in bulk"]), "Runs a second over a network")
    sides[1].close()
