from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg

from recovery.models import HiddenFlow
from tests.support.api import person
from tests.support.ledger import eventually


def test_the_first_request_after_every_connection_was_cut_is_answered(cluster):
    HiddenFlow.objects.get_or_create(name="salary")  # which adds a query that must not take turns either
    web, headers = cluster.web(PGAPPNAME="pooled"), {"Authorization": f"Bearer {person('ann').key}"}
    pooled = "FROM pg_stat_activity WHERE application_name = 'pooled'"

    def status():
        return httpx.get(f"{web.url}/api/v1/runs", headers=headers, timeout=60).status_code

    with ThreadPoolExecutor(8) as threads, psycopg.connect(cluster.database_url) as holder:
        holder.execute("LOCK bide_run")  # so that each request needs a connection of its own
        for _ in range(8):
            threads.submit(status)
        eventually(lambda: len(cluster.sql(f"SELECT pid {pooled} AND wait_event_type = 'Lock'")) == 8)
    cluster.sql(f"SELECT pg_terminate_backend(pid, 60000) {pooled}")
    assert status() == 200
