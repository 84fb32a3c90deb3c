import os
import signal
import tempfile

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

import bide
from recovery.observability import health
from recovery.worker.liveness import WorkerLiveness
from tests.deploy.flows import deploy_held
from tests.support.ledger import eventually


def test_the_probes_answer_by_address_and_over_plain_http(client, db, settings):
    settings.SECURE_SSL_REDIRECT = True
    statuses = [
        client.get(path, HTTP_HOST="10.0.0.7").status_code for path in ("/healthz", "/readyz", "/inbox/")
    ]
    assert statuses[:2] == [200, 200]
    assert statuses[2] in (301, 400)


def test_a_missing_migration_is_not_ready_and_one_from_the_future_is(client, db, monkeypatch):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO django_migrations (app, name, applied) VALUES ('sync', '9999', now())")
        monkeypatch.setattr(health._Cache, "migrated", False)
        assert client.get("/readyz").status_code == 200
        cursor.execute("DELETE FROM django_migrations WHERE app = 'humantasks'")
    monkeypatch.setattr(health._Cache, "migrated", False)
    assert client.get("/readyz").json() == {"status": health.BEHIND}
    assert client.get("/healthz").status_code == 200


def test_readiness_needs_postgresql_and_not_redis(client, cluster):
    cluster.redis.kill()
    assert client.get("/readyz").status_code == 200
    connection.close()
    cluster.postgres.stop()
    assert [client.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({}, ""),
        ({"written_at": 60}, "stuck"),
        ({"polled_at": 60}, "Redis is not answering"),
        ({"polled_at": 60, "full_since": 60}, ""),
        ({"polled_at": 10, "full_since": 10}, "every slot"),
        ({"dropped": ["io"]}, "no longer takes work from io"),
    ],
)
def test_what_a_pulse_means(facts, verdict):
    trouble = WorkerLiveness("a", **{"written_at": 99, "polled_at": 99, **facts}).trouble(
        100, within=30, busy_for=60
    )
    assert verdict in trouble
    assert bool(trouble) == bool(verdict)


def check(*arguments):
    try:
        return call_command("check-worker", "--within=6s", *arguments)
    except CommandError as error:
        return f"failed: {error}"


def test_the_check_fails_when_a_worker_is_alive_but_not_consuming(cluster, ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert "failed: No worker" in check()
    worker = cluster.worker("tests.deploy.flows", "-c1", "-n", "one@here", TMPDIR=tmp_path)
    eventually(lambda: check("one") == "one@here is consuming.")
    assert "No worker named two" in check("two")

    bide.start(deploy_held)
    eventually(lambda: "every slot has been busy" in check("--busy-for=1s"))
    eventually(lambda: check() == "one@here is consuming.")
    ledger.release("holding")
    eventually(lambda: check("--busy-for=0") == "one@here is consuming.")

    cluster.freeze(cluster.redis)
    try:
        eventually(lambda: "failed: one@here is alive, but" in check())
    finally:
        cluster.thaw(cluster.redis)
    eventually(lambda: check() == "one@here is consuming.")

    os.kill(worker.pid, signal.SIGUSR2)
    eventually(lambda: "no longer takes work from io" in check())
    worker.kill()
    assert "failed: No worker" in check()
