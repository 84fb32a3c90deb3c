"""TLS, ACL users and Sentinel, on real servers."""

import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import redis
from celery import Celery
from django.core.exceptions import ImproperlyConfigured

from bide._local.processes import free_port
from config.environment import ServiceSettings
from config.redis_url import broker_settings, fault
from recovery.base.redis_client import cause_of, producer, redis_client, redis_state, try_redis
from recovery.deadlines import broker
from tests.support.api import person
from tests.support.cluster import ROOT
from tests.support.ledger import eventually
from tests.support.managed_redis import MASTER, PASSWORD, PREFIX, USER, managed_redis
from tests.support.races import at_once

FLOWS = "tests.recovery.worker_flows"


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """Servers that no test disturbs."""
    with managed_redis(tmp_path_factory.mktemp("redis")) as made:
        made.master = made.node()
        made.watcher = made.sentinel(made.master)
        yield made


@pytest.fixture
def configure(monkeypatch):
    def use(**settings):
        app = Celery(set_as_current=False, fixups=[])
        app.conf.update(settings)
        monkeypatch.setattr(redis_state, "app", app)

    return use


def in_the_url(servers):
    url = servers.url(servers.master.port, ssl_cert_reqs="CERT_REQUIRED", **servers.certificates.options)
    return {"broker_url": url}


def in_settings(servers):
    return {
        "broker_url": f"redis://127.0.0.1:{servers.master.port}/2",
        "broker_user": USER,
        "broker_password": PASSWORD,
        "broker_use_ssl": {"ssl_cert_reqs": ssl.CERT_REQUIRED, **servers.certificates.options},
    }


def through_sentinels_of_which_the_first_is_down(servers):
    return {
        "broker_url": ";".join(servers.url(port, "sentinel") for port in (free_port(), servers.watcher.port)),
        "broker_use_ssl": in_settings(servers)["broker_use_ssl"],
        "broker_transport_options": servers.sentinel_options(),
    }


@pytest.mark.parametrize("way", [in_the_url, in_settings, through_sentinels_of_which_the_first_is_down])
def test_bide_reaches_redis_however_celery_is_told_to(steady, configure, way):
    settings = {"broker_transport_options": {}} | way(steady)
    settings["broker_transport_options"]["global_keyprefix"] = PREFIX
    configure(**settings)
    steady.master.admin().flushall()
    assert not broker.any_waiting(["io"])
    assert broker.send_crowded("io", broker._EPOCH)
    assert broker.any_waiting(["io"])
    assert steady.master.admin().info("keyspace").keys() == {"db2"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url.partition("?")[0], "certificate verify failed"),
        (lambda url: url.replace("127.0.0.1", "localhost"), "Hostname mismatch"),
        (lambda url: url.replace(f"{USER}:", f"{USER}:wrong"), "invalid username-password"),
    ],
)
def test_the_service_trusts_no_stranger_and_names_the_cause(steady, configure, spoil, cause):
    configure(**broker_settings(spoil(in_the_url(steady)["broker_url"]), {}))
    with pytest.raises(Exception) as refused:
        producer()
    assert cause in cause_of(refused.value)
    assert PASSWORD not in cause_of(refused.value)


def test_a_sentinel_that_refuses_is_named_without_a_password(steady, configure):
    settings = through_sentinels_of_which_the_first_is_down(steady)
    settings["broker_transport_options"]["sentinel_kwargs"]["password"] = "hunter2"
    configure(**settings)
    with pytest.raises(Exception) as refused:
        producer()
    cause = cause_of(refused.value)
    assert f"No master found for '{MASTER}'" in cause and "invalid username-password" in cause
    assert "hunter2" not in cause and len(cause) < 500


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        ("rediss://u:hunter2@host:6380/0?ssl_cert_reqs=CERT_REQUIRED", {}, ""),
        ("sentinel://:hunter2@a/0;sentinel://:hunter2@b/0", {"master_name": "main"}, ""),
        ("sentinel://:hunter2@a/0", {}, "master_name"),
        ("amqp://u:hunter2@host", {}, "must look like"),
        ("redis://:hunter2/x@host/0", {}, "Percent-encode"),
        ("rediss://:hunter2@host/0?ssl_cert_reqs=yes", {}, "ssl_cert_reqs is"),
        ("redis://:hunter2@host/0?colour=red", {}, "only `ssl_` options"),
        ("rediss://:hunter2@host/0?ssl_ca_cert=ca.pem", {}, "the option ssl_ca_cert"),
        ("rediss://:hunter2@host/0?ssl_ca_certs=missing.pem", {}, "missing.pem"),
        ("redis://:hunter2@host/0", {"socket_timeout": "10s"}, "a number of seconds"),
    ],
)
def test_a_url_that_cannot_work_is_explained(url, options, said):
    found = fault(url, options)
    assert said in found and bool(found) == bool(said) and "hunter2" not in found


def test_many_threads_at_once_do_not_make_redis_look_unavailable(transactional_db):
    def hold_a_connection():
        return try_redis(lambda: redis_client().blpop("nothing", 0.3))

    assert redis_client().ping()
    assert at_once(*[hold_a_connection] * 30) == [True] * 30


class Service:
    """A web process and a worker, which reach Redis by these variables."""

    def __init__(self, cluster, environment):
        self.worker = cluster.worker(FLOWS, **environment)
        self.web = cluster.web(FLOWS, **environment)
        headers = {"Authorization": f"Bearer {person('ann').key}"}
        self.http = httpx.Client(base_url=f"{self.web.url}/api/v1", headers=headers, timeout=90)

    def parked(self, flow, **input):
        run = "/runs/" + self.http.post("/runs", json={"flow": flow, "input": input}).json()["id"]
        eventually(lambda: self.http.get(run).json()["status"] == "waiting" or not self.worker.running)
        assert self.worker.running
        return run

    def napping(self, server):
        """A run whose ETA task the worker holds unacknowledged, which is what ended it on a restart."""
        run, admin = self.parked("nap", seconds=100), server.admin(db=2)
        eventually(lambda: admin.hlen(f"{PREFIX}unacked"))
        return run

    def result_of_a_nap(self):
        run = self.http.post("/runs", json={"flow": "nap", "input": {"seconds": 0.2}}).json()["id"]
        return self.http.get(f"/runs/{run}", params={"wait": 60}).json()["status"]


def test_the_service_works_over_tls_and_outlives_a_restart(cluster, managed, ledger):
    server = managed.node()
    environment = managed.environment(server.port)
    service = Service(cluster, environment)
    assert service.result_of_a_nap() == "succeeded"
    assert server.admin().acl_log() == []
    used = server.admin().info("commandstats").keys()
    assert {"cmdstat_incrby", "cmdstat_publish", "cmdstat_psubscribe", "cmdstat_llen"} <= used

    service.napping(server)
    held = service.http.post("/runs", json={"flow": "hold_then_listen"}).json()["id"]
    ledger.wait_for("holding")
    server.kill()
    eventually(lambda: "Cannot connect to" in service.worker.log.read_text())
    ledger.release("holding")
    eventually(lambda: service.http.get(f"/runs/{held}").json()["status"] == "waiting")
    server.start()
    assert service.result_of_a_nap() == "succeeded"
    assert service.worker.running

    def doctor():
        given = os.environ | environment | {"DATABASE_URL": cluster.database_url}
        given["DJANGO_SETTINGS_MODULE"] = "config.settings"
        command = [sys.executable, "manage.py", "doctor"]
        return subprocess.run(command, cwd=ROOT, env=given, capture_output=True, text=True, check=True).stdout

    assert "Redis does not answer" not in doctor()
    server.admin().acl_setuser(USER, enabled=False)
    assert "Redis does not answer (invalid username-password pair or user is disabled" in doctor()


def has_a_subscriber(server):
    with suppress(redis.ConnectionError):  # Sentinel cuts every client of the replica that it promotes
        return server.admin().pubsub_numpat()
    return False


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_workers_and_long_polls_follow_a_sentinel_failover(cluster, managed, fate):
    master, replica, sentinel = managed.watched_pair()
    ports = free_port(), sentinel.port
    service = Service(cluster, managed.environment(*ports, scheme="sentinel", **managed.sentinel_options()))
    run = service.napping(master)
    with ThreadPoolExecutor(1) as threads:
        poll = threads.submit(service.http.get, run, params={"wait": 60})
        eventually(master.admin().pubsub_numpat)
        if fate == "killed":
            master.kill()
        else:
            cluster.freeze(master)
        eventually(lambda: has_a_subscriber(replica))
        service.http.post(f"{run}/cancel")
        assert poll.result().json()["status"] == "cancelled"
    assert service.result_of_a_nap() == "succeeded"
    assert replica.admin().info("commandstats")["cmdstat_brpop"]["calls"]
    assert service.worker.running


def test_options_that_are_no_json_are_named(monkeypatch):
    monkeypatch.setenv("BIDE_REDIS_OPTIONS", "{master_name:main}")
    with pytest.raises(ImproperlyConfigured, match="BIDE_REDIS_OPTIONS: it is not valid JSON"):
        ServiceSettings.read()
