"""DBOS in a database of its own on the same server, with one queue."""

import logging

import sqlalchemy
from dbos import DBOSClient

from tests.benchmarks.sides import Side


class Dbos(Side):
    name = "DBOS"

    def __init__(self, cluster, poll_seconds=0.05, at_once=0, route=str):
        """Its default is to poll once a second, which would be much of a short round."""
        cluster.sql("CREATE DATABASE dbos")
        address = cluster.database_url.rpartition("/")[0].removeprefix("postgres")
        self.url = f"postgresql{address}/dbos"
        self.environment = {"PEER_URL": route(self.url), "POLL_SECONDS": poll_seconds, "AT_ONCE": at_once}
        super().__init__(cluster)
        logging.getLogger("dbos").disabled = True
        self.client = DBOSClient(system_database_url=self.url, application_name="bench")
        self.engine = sqlalchemy.create_engine(f"postgresql+psycopg{address}/dbos")

    def spawn(self, n):
        return self.spawn_module("dbos_worker", EXECUTOR=n, **self.environment)

    def _options(self, flow, n):
        named = {"workflow_id": f"go-{n}"} if flow == "listen" else {}
        return {"queue_name": "bench", "workflow_name": flow, "app_version": "bench", **named}

    def start(self, flow, n):
        self.client.enqueue(self._options(flow, n), n)

    def start_many(self, flow, numbers):
        """It has no bulk start. The nearest is one transaction."""
        with self.engine.begin() as connection:
            for n in numbers:
                self.client.enqueue_in_transaction(connection, self._options(flow, n), n)

    def signal(self, n, payload):
        self.client.send(f"go-{n}", payload)

    def _any(self, condition):
        with self.engine.connect() as connection:
            query = f"SELECT 1 FROM dbos.workflow_status w WHERE {condition} LIMIT 1"
            return connection.exec_driver_sql(query).first()

    def busy(self):
        """A workflow that waits has recorded when its wait ends."""
        recorded = "SELECT FROM dbos.operation_outputs o WHERE o.workflow_uuid = w.workflow_uuid"
        return self._any(f"status IN ('ENQUEUED', 'PENDING') AND NOT EXISTS ({recorded})")

    def unfinished(self):
        return self._any("status IN ('ENQUEUED', 'PENDING')")

    def failed(self):
        return self._any("status <> 'SUCCESS'")

    def close(self):
        self.client.destroy()
