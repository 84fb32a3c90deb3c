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
        """In one statement, or a run could move from a status not yet asked about to one that has been."""
        one = "EXISTS (SELECT FROM bide_run WHERE workspace_id = 'default' AND status = %s)"
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {' OR '.join([one] * len(statuses))}", statuses)
            return cursor.fetchone()[0]

    def busy(self):
        return self._any_run("queued", "running")

    def unfinished(self):
        return self._any_run("queued", "running", "waiting")

    def failed(self):
        return self._any_run("failed", "blocked", "cancelled")
