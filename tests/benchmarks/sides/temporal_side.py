"""Temporal's development server, which keeps its data in SQLite. It says nothing of production Temporal."""

import asyncio
import subprocess
from uuid import uuid4

from temporalio.client import Client

from bide._local.processes import Process, free_port
from bide._local.programs import Program
from tests.benchmarks.sides import Side

CLI = Program("Temporal", "temporal", (), conda="temporalio-cli", apt="", brew="temporal")


class Temporal(Side):
    name = "Temporal dev"
    share = 0.06

    def __init__(self, cluster):
        port, binary = free_port(), CLI.candidates()[0]
        self.address = f"127.0.0.1:{port}"
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--db-filename", "temporal.db"]
        argv = [binary, "server", "start-dev", *options]
        self.server = Process("temporal", cluster.folder, argv, cwd=cluster.folder)
        cluster.processes.append(self.server)
        health = [binary, "operator", "cluster", "health", "--address", self.address]
        self.server.start(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        super().__init__(cluster)
        self.loop, self.open = asyncio.Runner(), []
        self.client = self.loop.run(Client.connect(self.address))

    def spawn(self, n):
        return self.spawn_module("temporal_worker", PEER_URL=self.address)

    def start(self, flow, n):
        self.start_many(flow, [n])

    def start_many(self, flow, numbers):
        """It has no bulk start. The nearest is to ask for all at once."""
        self.open += self._all(
            self.client.start_workflow(
                flow, n, id=f"go-{n}" if flow == "listen" else str(uuid4()), task_queue="bench"
            )
            for n in numbers
        )

    def _all(self, calls):
        async def gather():
            return await asyncio.gather(*calls)

        return self.loop.run(gather())

    def signal(self, n, payload):
        self.loop.run(self.client.get_workflow_handle(f"go-{n}").signal("go", payload))

    def busy(self):
        """Four events make the first workflow task."""
        return self.loop.run(self.open[-1].describe()).history_length < 4

    def unfinished(self):
        self._all(handle.result() for handle in self.open)
        self.open = []

    def close(self):
        self.loop.close()
