"""docker-compose.yml without an engine: Compose reads it, and its commands run as plain processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from bide._local.processes import Process, free_port
from tests.support.api import person
from tests.support.cluster import ROOT
from tests.support.ledger import eventually
from tests.support.prepare_deploy import COMPOSE

pytestmark = pytest.mark.slow

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
SECRETS = f"SECRET_KEY={'0123456789abcdef' * 4}\nPOSTGRES_PASSWORD=a1b2\n"
WORKERS = ("timers", "runs", "io")


@pytest.fixture
def compose(tmp_path, bare_environment):
    def config(dotenv):
        shutil.copy(ROOT / "docker-compose.yml", tmp_path)
        (tmp_path / ".env").write_text(dotenv)
        argv = [COMPOSE.find(), "config", "--format", "json"]
        return subprocess.run(argv, cwd=tmp_path, env=bare_environment, capture_output=True, text=True)

    return config


def test_compose_asks_for_its_secrets(compose):
    refused = compose("POSTGRES_PASSWORD=a1b2")
    assert refused.returncode
    assert "SECRET_KEY" in refused.stderr


def test_the_services_are_wired_checked_and_scalable(compose):
    services = json.loads(compose(SECRETS + "BIDE_LEASE=20s").stdout)["services"]
    assert set(services) == {"postgres", "redis", "mailpit", "migrate", "web", "beat", *WORKERS}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", [])} == {"127.0.0.1"}
    for name in ("web", "beat", *WORKERS):
        assert services[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"
        environment = services[name]["environment"]
        assert environment["DATABASE_URL"] == "postgres://bide:a1b2@postgres:5432/bide"
        assert environment["BIDE_LEASE"] == "20s"
    assert not any({"ports", "container_name"} & set(services[name]) for name in WORKERS)
    assert json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]) == services["web"]["command"]
    assert int(re.findall(r"^USER (.*)", DOCKERFILE, re.M)[-1]) > 0


class Containers:
    """Each service's own command and environment. Only the addresses and folders are this machine's."""

    def __init__(self, services, environment, folder):
        self.services, self.environment, self.folder, self.started = services, environment, folder, []

    def options(self, name, number):
        (own := self.folder / f"{name}-{number}").mkdir(exist_ok=True)
        image = dict(re.findall(r"(\w+)=(\S+)", re.search(r"^ENV (.*)", DOCKERFILE, re.M)[1]))
        given = image | self.services[name]["environment"] | self.environment | {"TMPDIR": str(own)}
        return {"cwd": own, "env": given}

    def start(self, name, number=1):
        process = Process(
            f"{name}-{number}", self.folder, self.services[name]["command"], **self.options(name, number)
        )
        self.started.append((name, number, process))
        process.start()

    def run(self, name, command, number=1):
        return subprocess.run(command, capture_output=True, text=True, **self.options(name, number))

    def is_healthy(self, name, number):
        return not self.run(name, self.services[name]["healthcheck"]["test"][1:], number).returncode


@pytest.mark.timeout(480)
def test_its_very_commands_carry_a_refund(compose, cluster, bare_environment, tmp_path):
    port = free_port()
    here = {
        "PATH": f"{Path(sys.executable).parent}:{bare_environment['PATH']}",
        "BIDE_DATA": str(tmp_path / "data"),
        "DATABASE_URL": cluster.database_url,
        "REDIS_URL": cluster.redis.url,
        "EMAIL_URL": f"smtp://127.0.0.1:{free_port()}",
        "UVICORN_HOST": "127.0.0.1",
        "UVICORN_PORT": str(port),
    }
    stack = Containers(json.loads(compose(SECRETS).stdout)["services"], bare_environment | here, tmp_path)
    try:
        migrated = stack.run("migrate", stack.services["migrate"]["command"])
        assert migrated.returncode == 0, migrated.stderr
        for name in ("web", *WORKERS, "beat"):
            stack.start(name)
        stack.start("runs", 2)
        key = person("ann", groups=["finance"]).key
        for name, number, process in stack.started:
            # Each check starts an interpreter, so first wait for a cheaper sign.
            if name == "web":
                process.wait_until(lambda log=process.log: "Uvicorn running" in log.read_text())
            if name in WORKERS:
                own = tmp_path / f"{name}-{number}"
                process.wait_until(lambda own=own: any(own.glob("*/*.json")))
            process.wait_until(lambda name=name, number=number: stack.is_healthy(name, number))

        headers = {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", headers=headers, timeout=90) as api:
            run = api.post("/runs", json={"flow": "refund", "input": {"order": "A-17"}}).json()["id"]
            [task] = eventually(lambda: api.get("/human-tasks", params={"run": run}).json()["items"])
            api.post(f"/human-tasks/{task['id']}/complete", json={"outcome": "approved"})
            assert api.get(f"/runs/{run}?wait=60").json()["result"] == "paid 120.00 for A-17"
        assert all(process.running for *_, process in stack.started)
    finally:
        for *_, process in stack.started:
            process.kill()
