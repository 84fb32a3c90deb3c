"""Connections through a proxy that stays up and forwards nothing, and statements that are only slow."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest

import bide
from recovery.base.hung_connections import ConnectionHung, GuardedConnection, Silence
from recovery.base.server_activity import Activity, Finding, Session
from recovery.models import Run
from tests.deploy.flows import deploy_held, deploy_parked
from tests.deploy.test_database import FLOWS, pooled_url  # noqa: F401
from tests.recovery.test_faults import FLOWS as FAULT_FLOWS, wait_until_asleep
from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.relay import Link, Relay
from tests.support.replica import with_ports

WORKING, IDLE = Session(True, 3, 3), Session(False, 3, 3)


@pytest.fixture
def aside():
    """Runs a call in a thread, so that one which never ends fails its test."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture(params=["direct", "pooled"])
def url(request, cluster, settings):
    settings.BIDE_LEASE = "2s"
    return request.getfixturevalue("pooled_url") if request.param == "pooled" else cluster.database_url


def relayed(url):
    relay = Relay(urlsplit(url).port)
    relay.url = with_ports(url, [relay.port])
    return relay


def connect(url):
    return closing(GuardedConnection.connect(url, autocommit=True, prepare_threshold=None))


def test_a_command_that_is_lost_raises_and_closes_its_connection(url, aside):
    with relayed(url) as relay, connect(relay.url) as connection:
        relay.hang_all()
        with pytest.raises(ConnectionHung, match="not working on its command"):
            aside(connection.execute, "SELECT 1").result(60)
        assert connection.broken


def test_an_answer_that_is_lost_raises_beside_somebody_elses_long_statement(url, cluster, aside):
    def runs(statement):
        return cluster.sql(
            "SELECT pid FROM pg_stat_activity WHERE query = %s AND state = 'active'", statement
        )

    with relayed(url) as relay, connect(relay.url) as connection:
        other = aside(cluster.sql, "SELECT pg_sleep(600)")
        [[pid]] = eventually(lambda: runs("SELECT pg_sleep(600)"))
        try:
            connection.execute("SELECT pg_sleep(1.5)")  # so that the other one is clearly older
            lost = aside(connection.execute, "SELECT pg_sleep(2)")
            eventually(lambda: runs("SELECT pg_sleep(2)"))
            relay.hang_all()
            assert isinstance(lost.exception(60), ConnectionHung)
            assert not other.done()
        finally:
            cluster.sql("SELECT pg_cancel_backend(%s)", pid)


def test_slow_statements_are_never_cut_even_in_a_poolers_queue(url, aside):
    def sleep():
        with connect(url) as connection:
            return connection.execute("SELECT 1 FROM pg_sleep(3)").fetchall()

    def stream():
        with connect(url) as connection:
            rows = "SELECT repeat('x', 20000), pg_sleep(2.5) FROM generate_series(1, 2)"
            return len(list(connection.cursor().stream(rows)))

    def pipeline():
        with connect(url) as connection, connection.cursor() as cursor:
            cursor.executemany("SELECT pg_sleep(%s)", [[0.5]] * 10)
            return cursor.rowcount

    calls = [aside(work) for work in (stream, pipeline, sleep, sleep, sleep)]
    assert [call.result(120) for call in calls] == [2, 10, [(1,)], [(1,)], [(1,)]]


def test_the_locks_of_a_hung_session_are_released(cluster, settings, aside):
    settings.BIDE_LEASE = "2s"
    with relayed(cluster.database_url) as relay, connect(relay.url) as connection:
        connection.execute("BEGIN; SELECT pg_advisory_xact_lock(7)")
        relay.hang_all()
        assert isinstance(aside(connection.execute, "COMMIT").exception(60), ConnectionHung)
        eventually(lambda: cluster.sql("SELECT pg_try_advisory_lock(7)") == [(True,)], 30)


def test_a_command_ends_when_new_connections_hang_too(cluster, settings, aside):
    settings.BIDE_LEASE = "2s"
    with relayed(cluster.database_url) as relay, connect(relay.url) as connection:
        relay.swallows_new = True
        relay.hang_all()
        with pytest.raises(psycopg.OperationalError, match="no new connection has been answered"):
            aside(connection.execute, "SELECT 1").result(60)


@pytest.mark.parametrize(
    ("seen", "hung"),
    [
        ([{7: WORKING}] * 9, False),
        ([{7: IDLE}], False),  # its answer may be on its way
        ([{7: IDLE}, {7: WORKING}, {7: IDLE}], False),
        ([{7: IDLE}, {7: IDLE}], True),
        ([{8: WORKING}, {8: WORKING}], True),
        ([Finding.REFUSED] * 9, False),  # as with too many connections
        ([Finding.UNREACHABLE] * 3, False),
        ([Finding.UNREACHABLE] * 4, True),
    ],
)
def test_what_counts_as_hung(seen, hung):
    silence = Silence(0, lease=15)
    for number, one in enumerate(seen, 1):
        found = {"failure": one} if isinstance(one, Finding) else {"sessions": one}
        silence.learn(Activity(5 * number, 5 * number, **found), pid=7, sent_at=0)
    assert bool(silence.verdict) == hung


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_a_worker_saves_its_step_after_all_its_connections_hang(cluster, ledger, pool):
    with relayed(cluster.database_url) as relay:
        cluster.worker(FLOWS, f"--pool={pool}", "--concurrency=2", DATABASE_URL=relay.url, BIDE_LEASE="9s")
        run = bide.start(deploy_held)
        held = Run.objects.filter(id=run.id).values_list("heartbeat_at", flat=True)

        def renews():
            last = held.get()
            eventually(lambda: held.get() != last)

        ledger.wait_for("holding")
        renews()
        relay.hang_all()
        renews()
        ledger.release("holding")
        eventually(Run.objects.filter(id=run.id, status="succeeded").exists)
    assert ledger.entries == ["holding"]


def test_a_worker_gets_past_a_connection_that_hangs_at_its_first_statement(cluster):
    hung = []

    class HangsOnce(Link):
        def ask(self, data):
            self.hung = b"set_config('TimeZone'" in data and not hung
            if self.hung:
                hung.append(self)
            return self.hung or super().ask(data)

    with Relay(urlsplit(cluster.database_url).port, HangsOnce) as relay:
        hung.append("not while it starts")
        url = with_ports(cluster.database_url, [relay.port]) + "?options=-c%20timezone%3DAsia/Tokyo"
        cluster.worker(FLOWS, "--concurrency=1", DATABASE_URL=url, BIDE_LEASE="6s")
        eventually(lambda: cluster.redis_client().info("clients")["blocked_clients"])
        hung.clear()
        run = bide.start(deploy_parked, {"on": "nothing"})
        eventually(Run.objects.filter(id=run.id, status="succeeded").exists, 60)
    assert hung


def test_a_sleeping_watcher_notices_that_its_connection_hangs(cluster, ledger):
    with relayed(cluster.database_url) as relay:
        cluster.worker(FAULT_FLOWS, DATABASE_URL=relay.url, BIDE_LEASE="1s")
        wait_until_asleep(cluster)  # its pings are not SQL
        relay.hang_all()
        cluster.sql("INSERT INTO bide_deadline (kind, key, due_at) VALUES ('test.mark', 'by-hand', now())")
        ledger.wait_for("fired by-hand")


def test_a_request_is_answered_after_the_pools_connections_hang(cluster):
    headers = {"Authorization": f"Bearer {person('ann').key}"}
    with relayed(cluster.database_url) as relay:
        web = cluster.web(DATABASE_URL=relay.url, BIDE_LEASE="2s")
        relay.hang_all()
        assert httpx.get(f"{web.url}/api/v1/runs", headers=headers, timeout=60).status_code == 200
