"""Teams transfers: `python -m tests.benchmarks.bench_transfers [SCALE]`.

Recovery: plain SQL writes 1,000 claims in three workspaces, all ending at one instant 5 s ahead. One
`timers` worker serves them. The figure runs from that instant until a count, taken every 100 ms, shows
every publication as unknown. It is taken three times.

Memory: a worker delivers a 1 MiB file to the HTTPS stand-in, then one of 50 MiB, then one of 200 MiB.
The figure is how far its resident memory rises above its level after the first, sampled every 10 ms.
"""

import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.benchmarks.rig import report, rig, spread
from tests.recovery.transfers.lapsed import WRITE_CLAIMS
from tests.support.ledger import eventually
from tests.support.teams import Teams, loopback_only

MIB = 1024**2
MARKED = "SELECT count(*) FROM bide_publication WHERE state = 'delivery_unknown'"


def recovery(cluster, claims):
    from django.db import connection

    cluster.sql("INSERT INTO bide_workspace VALUES ('b', now()), ('c', now())")
    cluster.worker("", "-Q", "timers")
    seconds = []
    with connection.cursor() as cursor:
        for turn in (1, 2, 3):
            due = cluster.sql(WRITE_CLAIMS, claims, 5)[0][1].timestamp()
            while cursor.execute(MARKED).fetchone()[0] < claims * turn:
                assert time.time() < due + 120, "the claims were not recovered"
                time.sleep(0.1)
            seconds.append(time.time() - due)
    report(
        f"{claims:,} lapsed claims all marked, s after their deadline",
        spread(seconds, 1),
        "10",
        max(seconds) <= 10,
    )


def memory(cluster, teams, sizes):
    from tests.recovery.transfers.world import World, phase

    world, worker = World(teams), psutil.Process(cluster.worker("", "-Q", "io").pid)

    def deliver(size):
        source = Path(cluster.folder) / f"{size}.bin"
        with source.open("wb") as file:
            file.truncate(size * MIB)
        key = world.open(source.name, source)
        eventually(lambda: phase(key) == "awaiting_consent")
        world.click()
        peak, give_up = 0, time.monotonic() + 120
        while not teams.of("file_info", source.name):
            assert time.monotonic() < give_up, phase(key)
            peak = max(peak, worker.memory_info().rss)
            time.sleep(0.01)
        return peak

    deliver(1)
    level = worker.memory_info().rss
    for size in sizes:
        report(
            f"Worker's memory while uploading {size} MiB, MiB more",
            f"{(deliver(size) - level) / MIB:.0f}",
            "flat",
        )


def main(scale):
    socket.getaddrinfo = loopback_only()
    with tempfile.TemporaryDirectory() as folder:
        teams = Teams(Path(folder))
        os.environ.update(teams.environment, BIDE_FILES=f"{folder}/files", BIDE_TEAMS_MAX_FILE="200MiB")
        with rig() as cluster:
            recovery(cluster, max(round(1000 * scale), 1))
            memory(cluster, teams, [max(round(size * scale), 2) for size in (50, 200)])
        teams.close()


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
