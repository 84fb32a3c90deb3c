"""The admin's pages at a million runs, beside the same pages at a thousand.

Runs are written in SQL, evenly over 29 days, in three workspaces and twenty flows, with a key, a label and a
receipt each. A tenth are parked with a wait and a deadline, one in fifty has failed, the first 20,000 were
cancelled, and one in 100,000 has a rare flow and a rare label. After VACUUM ANALYZE, each page is fetched
seven times through the whole Django stack, in this process, and the median is reported. The argument is the
larger number of runs.
"""

import statistics
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

from tests.benchmarks.rig import report, rig

SMALL, LARGE = 1000, int(sys.argv[1]) if sys.argv[1:] else 1_000_000
QUICK_MS = 300

FILL = """
WITH made AS (
    SELECT n, now() - interval '29 days' * (1 - n::float / %s) AS at FROM generate_series(1, %s) n
), run AS (
    INSERT INTO bide_run (id, workspace_id, flow, key, status, labels, input, created_at, compute_ms,
                          finished_at)
    SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0')
            || left(7 || md5(n::text), 20))::uuid,
           CASE WHEN mod(n, 997) = 0 THEN 'small' WHEN mod(n, 3) = 0 THEN 'emea' ELSE 'default' END,
           CASE WHEN mod(n, 100000) = 1 THEN 'rare' ELSE 'flow' || mod(n, 20) END,
           'order-' || n,
           CASE WHEN mod(n, 10) = 3 THEN 'waiting' WHEN mod(n, 50) = 7 THEN 'failed'
                WHEN n < 20000 THEN 'cancelled' ELSE 'succeeded' END,
           jsonb_build_object('customer',
                              CASE WHEN mod(n, 100000) = 1 THEN 'rare' ELSE 'c' || mod(n, 500) END),
           '{}', at, mod(n, 90), CASE WHEN mod(n, 10) <> 3 THEN at END
    FROM made RETURNING id, workspace_id, status
)
INSERT INTO bide_deadline (kind, key, workspace_id, due_at, look_at)
SELECT 'wait.due', id, workspace_id, now() + interval '30 days', now() + interval '30 days'
FROM run WHERE status = 'waiting'
"""
RECEIPTS = """
INSERT INTO bide_receipt (id, workspace_id, correlation, idempotency_key, payload, digest, state, sender,
                          accepted_at)
SELECT id, workspace_id, key, '', 'null', '', 'accepted', '', created_at FROM bide_run
"""
CALLS = """
INSERT INTO bide_call (id, workspace_id, run_id, branch, name, count, kind, digest, state, created_at)
SELECT id, workspace_id, id, '', 'sleep', 1, 'timer', '', 'waiting', created_at
FROM bide_run WHERE status = 'waiting'
"""
RUNS, EXACT = "recovery/run/", "?period=30d&exact=yes"
DAY = [f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%MZ}" for days in (21, 20)]
PAGES = {
    "Dashboard": "",
    "Dashboard, 30 days": "?period=30d",
    "Dashboard, 30 days, adding up every run": EXACT,
    "Runs": RUNS,
    "Runs, page 20": f"{RUNS}?p=20",
    "Runs by status": f"{RUNS}?status=failed",
    "Runs by a status that none has": f"{RUNS}?status=blocked",
    "Runs by flow": f"{RUNS}?flow=flow7",
    "Runs by a rare flow": f"{RUNS}?flow=rare",
    "Runs by key": f"{RUNS}?q=order-500",
    "Runs by label": f"{RUNS}?label=customer=c7",
    "Runs by a rare label": f"{RUNS}?label=customer=rare",
    "Runs by time": f"{RUNS}?since=21d&before=20d",
    "Runs of a small workspace": f"{RUNS}?workspace=small",
    "Runs by flow and status": f"{RUNS}?flow=flow8&status=failed",
    "Runs by flow and a common status": f"{RUNS}?flow=flow8&status=waiting",
    "Runs that failed in the last 24 hours": f"{RUNS}?alarm=failed",
    "Runs by compute time": f"{RUNS}?o=-7",
    "Runs of a flow by compute time": f"{RUNS}?flow=flow7&o=-7",
    "Runs that were cancelled, all long ago": f"{RUNS}?status=cancelled",
    "API: runs": "/api/v1/runs",
    "API: runs by time": f"/api/v1/runs?since={DAY[0]}&until={DAY[1]}",
    "API: runs by a rare label": "/api/v1/runs?label=customer=rare",
    "API: runs that were cancelled, all long ago": "/api/v1/runs?status=cancelled",
    "Metrics": "/metrics",
    "Receipts": "recovery/receipt/",
    "Receipts by correlation": "recovery/receipt/?q=order-500",
    "Deadlines": "recovery/deadline/",
    "Queues": "recovery/pause/",
}


def measure(cluster, client, count):
    cluster.sql("TRUNCATE bide_run, bide_receipt, bide_deadline CASCADE")
    cluster.sql(FILL, count, count)
    cluster.sql(RECEIPTS)
    cluster.sql(CALLS)
    cluster.sql("VACUUM ANALYZE")

    def fetch(path):
        began = time.perf_counter()
        assert client.get(urljoin("/admin/", path)).status_code == 200, path
        return (time.perf_counter() - began) * 1000

    return {name: statistics.median(fetch(path) for _ in range(7)) for name, path in PAGES.items()}


with rig() as cluster:
    from django.contrib.auth.models import User
    from django.test import Client

    from recovery.models import Workspace

    Workspace.objects.bulk_create([Workspace(name="emea"), Workspace(name="small")])
    client = Client(headers={"host": "127.0.0.1"})
    client.force_login(User.objects.create_superuser("admin"))
    small, large = measure(cluster, client, SMALL), measure(cluster, client, LARGE)
    print(f"At {LARGE:,} runs, and in brackets at {SMALL:,}:")
    for name, path in PAGES.items():
        target = () if path == EXACT else (f"under {QUICK_MS} ms", large[name] < QUICK_MS)
        report(name, f"{large[name]:.0f} ms ({small[name]:.0f} ms)", *target)
