"""Bide as it comes: bare `celery -A config worker` processes, each serving all three queues."""

from django.db import connection

import bide
from tests.benchmarks.sides import Side, bide_flows


class Bide(Side):
    name = "Bide"

    def __init__(self, cluster, workers=2, route=str, threads=None):
        """`route` turns the database's address into the one that the workers use."""
        self.url, self.route = cluster.database_url, route
        self.options = ["-c", str(threads)] if threads else []
        self.name += f", {threads} threads" if threads else ""
        super().__init__(cluster, workers)

    def spawn(self, n):
        return self.cluster.worker(bide_flows.__name__, *self.options, DATABASE_URL=self.route(self.url))

    def start(self, flow, n):
        bide.start(flow, {"n": n})

    def start_many(self, flow, numbers):
        bide.start_many(flow, [{"n": n} for n in numbers])

    def signal(self, n, payload):
        bide.signal(f"go-{n}", payload)

    def _any_run(self, *statuses):
        with connection.cursor() as cursor:
            query = "SELECT 1 FROM bide_run WHERE workspace_id = 'default' AND status = %s LIMIT 1"
            return any(cursor.execute(query, [status]).fetchone() for status in statuses)

    def busy(self):
        return self._any_run("queued", "running")

    def unfinished(self):
        return self._any_run("queued", "running", "waiting")

    def failed(self):
        return self._any_run("failed", "blocked", "cancelled")
