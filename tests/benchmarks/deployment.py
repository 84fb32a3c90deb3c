"""Workers and a web process that come and go around launches. The web process keeps its address."""

import json
from datetime import UTC, datetime

from bide._local.processes import free_port

FLOWS = "tests.recovery.runners.worker_flows"


class Deployment:
    def __init__(self, cluster, **sandboxes):
        self.cluster, self.port, self.folder = cluster, free_port(), cluster.folder / "launches"
        named = {"local": {"kind": "local"}, **sandboxes}
        self.environment = {
            "BIDE_URL": f"http://127.0.0.1:{self.port}",
            "BIDE_SANDBOXES": json.dumps(
                {name: {**named[name], "folder": str(self.folder)} for name in named}
            ),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        from tests.recovery.runners.support import end_all

        self.cluster.kill_all()
        end_all(self.folder)

    def now(self):
        return datetime.now(UTC)

    def worker(self, **environment):
        return self.cluster.worker(FLOWS, **self.environment | environment)

    def web(self):
        command = ["uvicorn", "config.asgi:application", "--port", str(self.port), "--log-level", "warning"]
        return self.cluster.spawn("web", *command, **self.environment)
