"""A real `bide up` in a folder of its own, for the tests and the benchmark of reloading."""

import os
import re
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from bide._local.processes import free_port, is_alive, kill_all
from tests.support.ledger import eventually

ROOT = Path(__file__).parents[2]


class Up:
    def __init__(self, folder, cluster, **environment):
        self.folder, self.log, self.port = folder, folder / "up.log", free_port()
        self.folder.mkdir(exist_ok=True)
        self.environment = {
            **{
                name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "BIDE_"))
            },
            "DATABASE_URL": cluster.database_url,
            "REDIS_URL": cluster.redis.url,
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPATH": str(ROOT),
            **environment,
        }
        self.family, self._read = set(), 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_all(self.survivors())

    def save(self, name, source):
        """As most editors do: write another file, and rename it."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.tmp")
        draft.write_text(textwrap.dedent(source))
        draft.replace(path)

    def start(self, *options):
        bide = Path(sys.executable).with_name("bide")
        with self.log.open("w") as output:
            self.process = psutil.Popen(
                [bide, "up", "--port", str(self.port), *options],
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=output,
            )
        self.family.add(self.process)
        key = re.search(r"API key +(\S+)", self.says("Ctrl-C stops everything", 400))[1]
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/api/v1",
            headers={"Authorization": f"Bearer {key}", "Connection": "close"},
            timeout=90,
        )

    @property
    def output(self):
        return self.log.read_text()

    def says(self, text, seconds=120):
        """Wait for this in the terminal. Returns what was printed up to it since the last such wait."""
        with suppress(AssertionError):
            eventually(lambda: text in self.output[self._read :] or self.process.poll() is not None, seconds)
        news = self.output[self._read :]
        assert text in news, news
        news = news[: news.index(text) + len(text)]
        self._read += len(news)
        self.survivors()
        return news

    def begin(self, flow):
        reply = self.api.post("/runs", json={"flow": flow, "input": {}})
        assert reply.is_success, reply.text
        return reply.json()["id"]

    def run(self, id):
        return self.api.get(f"/runs/{id}").json()

    def reaches(self, id, status):
        return eventually(lambda: (run := self.run(id))["status"] == status and run)

    def result(self, flow):
        run = self.api.get(f"/runs/{self.begin(flow)}?wait=60").json()
        assert run["status"] == "succeeded", run
        return run["result"]

    def pid(self, name):
        return int((self.folder / f".bide/{name}.pid").read_text().split()[0])

    def survivors(self):
        for process in list(self.family):
            with suppress(psutil.Error):
                self.family |= set(process.children(recursive=True))
        return list(filter(is_alive, self.family))
