"""Through a real PgBouncer, and from a real dump."""

import subprocess
from urllib.parse import urlsplit

import httpx
import pytest

import bide
from bide._local.processes import Process, free_port
from bide._local.programs import is_root
from recovery.models import Run
from tests.deploy.flows import deploy_parked
from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.prepare_deploy import PGBOUNCER

pytestmark = pytest.mark.slow

FLOWS = "tests.deploy.flows"
WAITS = ["a timer", "a signal", "a person", "a child"]
# The days pass. Plain SQL also rings the doorbell, which only a direct connection hears.
DAYS_PASS = (
    "UPDATE bide_call SET due_at = now() WHERE due_at IS NOT NULL;"
    "UPDATE bide_deadline SET due_at = now() WHERE due_at > now() + interval '2 days'"
)


@pytest.fixture
def pooled_url(cluster, tmp_path):
    """Three server connections, taken in turn, so that no client keeps one between transactions."""
    direct, port = urlsplit(cluster.database_url), free_port()
    folder = cluster.postgres.data.parent  # where `nobody` can read
    (folder / "pgbouncer.users").write_text(f'"bide" "{direct.password}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={direct.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {folder}/pgbouncer.users\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nmin_pool_size = 3\nserver_round_robin = 1\n"
    )
    argv = [PGBOUNCER.find(), *(["--user=nobody"] if is_root() else []), folder / "pgbouncer.ini"]
    pooler = Process("pgbouncer", tmp_path, argv)
    pooler.start(lambda: "process up" in pooler.log.read_text())
    yield cluster.database_url.replace(f":{direct.port}/", f":{port}/")
    pooler.kill()


def test_runs_park_and_resume_through_pgbouncer(cluster, pooled_url, ledger):
    pooled = {"DATABASE_URL": pooled_url, "BIDE_WATCH_DATABASE_URL": cluster.database_url}
    cursors = "from recovery.models import Workspace as W; print(*W.objects.iterator(1))"
    commands = [
        cluster.spawn("migrate", "manage", "migrate", **pooled),
        cluster.spawn("shell", "manage", "shell", "-c", cursors, **pooled),
    ]
    eventually(lambda: not any(command.running for command in commands), 120)
    assert "No migrations to apply" in commands[0].log.read_text()
    assert commands[1].log.read_text().endswith("default\n")

    worker, web = cluster.worker(FLOWS, **pooled), cluster.web(FLOWS, **pooled)
    headers = {"Authorization": f"Bearer {person('ann', groups=['finance']).key}"}
    waits = [*WAITS, *(f"nap {number}" for number in range(20))]
    with httpx.Client(base_url=f"{web.url}/api/v1", headers=headers, timeout=90) as api:
        runs = [api.post("/runs", json={"flow": "deploy_parked", "input": {"on": on}}).json() for on in waits]
        eventually(lambda: Run.objects.filter(status="succeeded").count() == 20)
        eventually(lambda: Run.objects.filter(status="waiting").count() == 5)
        [task] = api.get("/human-tasks").json()["items"]
        api.post(f"/human-tasks/{task['id']}/complete", json={"outcome": "approved"})
        for correlation in ("go", "go, child"):
            api.post("/signals", json={"correlation": correlation, "idempotency_key": correlation})
        cluster.sql(DAYS_PASS)
        results = [api.get(f"/runs/{run['id']}?wait=60").json()["result"] for run in runs]
    assert results == [f"after {on}" for on in waits]
    assert sorted(ledger.entries) == sorted(
        f"paid {when} {on}" for when in ("before", "after") for on in waits
    )
    assert "[error" not in worker.log.read_text() + web.log.read_text()


def test_a_worker_whose_watch_is_pooled_refuses_to_start(cluster, pooled_url):
    worker = cluster.spawn("worker", "celery", "-A", "config", "worker", DATABASE_URL=pooled_url)
    eventually(lambda: not worker.running, 120)
    assert "BIDE_WATCH_DATABASE_URL" in worker.log.read_text()


def test_a_dump_restored_beside_an_empty_redis_resumes_every_parked_run(
    cluster, empty_database, ledger, tmp_path
):
    ann = person("ann", groups=["finance"])
    worker = cluster.worker(FLOWS)
    for on in WAITS:
        bide.start(deploy_parked, {"on": on})
    eventually(lambda: Run.objects.filter(status="waiting").count() == 5)
    worker.kill()
    bide.start(deploy_parked, {"on": "nothing"})  # its only message is about to be lost

    programs, dump = cluster.postgres.programs, tmp_path / "bide.dump"
    subprocess.run([programs / "pg_dump", "-Fc", "-f", dump, cluster.database_url], check=True)
    subprocess.run([programs / "pg_restore", "--no-owner", "-1", "-d", empty_database, dump], check=True)
    cluster.flush_redis()
    cluster.database_url = empty_database
    cluster.worker(FLOWS)
    ledger.wait_for("paid after nothing")

    web = cluster.web(FLOWS)
    with httpx.Client(base_url=f"{web.url}/api/v1", headers={"Authorization": f"Bearer {ann.key}"}) as api:
        [task] = api.get("/human-tasks", timeout=60).json()["items"]
        api.post(f"/human-tasks/{task['id']}/complete", json={"outcome": "approved"}, timeout=60)
        for name in ("go", "go, child"):
            api.post("/signals", json={"correlation": name, "idempotency_key": name}, timeout=60)
    cluster.sql(DAYS_PASS)
    eventually(lambda: cluster.sql("SELECT status, count(*) FROM bide_run GROUP BY 1") == [("succeeded", 6)])
    expected = [f"paid {when} {on}" for when in ("before", "after") for on in [*WAITS, "nothing"]]
    assert sorted(ledger.entries) == sorted(expected)
