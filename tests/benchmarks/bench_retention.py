"""Pruning. `python -m tests.benchmarks.bench_retention [SCALE]`

`bide prune` deletes 20,000 rows of the send log and then a million, while one message after another is
queued and timed until it arrives. Its peak memory is compared between the two.
"""

import statistics
import sys
import time
from contextlib import suppress

import psutil

from tests.benchmarks.mail import arrived, mail_server
from tests.benchmarks.rig import report, rig


def pruning(cluster, path, count):
    import bide

    cluster.sql(
        "INSERT INTO engagement_sends (id, channel, recipient, address_hash, status, reason, detail,"
        " rule_name, event, created_at) SELECT lpad(to_hex(n), 32, '0')::uuid, 'email', 'a***@example.com',"
        " md5((n %% 1000)::text), 'sent', '', '', '', '', now() - interval '400 days' + n * interval '1 s'"
        " FROM generate_series(1, %s) n",
        count,
    )
    path.write_bytes(b"")
    began, prune = time.monotonic(), cluster.spawn("prune", "django", "prune")
    peak, waits = 0, []
    while prune.running:
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(prune.pid).memory_info().rss / 2**20)
        start = time.monotonic()
        bide.notify("ann@example.com", "Meanwhile")
        arrived(path, len(waits) + 1, 0.005)
        waits.append((time.monotonic() - start) * 1000)
        time.sleep(0.05)
    [(left,)] = cluster.sql(
        "SELECT count(*) FROM engagement_sends WHERE created_at < now() - interval '1 year'"
    )
    took = time.monotonic() - began
    report(f"Prune of {count:,} rows", f"{took:.1f} s, {peak:.0f} MiB, {left} left", "none left", not left)
    report(
        f"  {len(waits)} sends meanwhile, median and worst",
        f"{statistics.median(waits):.0f}, {max(waits):.0f} ms",
    )
    return peak


def main(scale=1.0):
    with rig() as cluster, mail_server(cluster) as (_, path):
        few, many = (pruning(cluster, path, int(rows * scale)) for rows in (20_000, 1_000_000))
        report(
            "Memory of the larger prune over the smaller", f"{many - few:+.1f} MiB", "flat", many < few + 10
        )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
