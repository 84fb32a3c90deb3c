"""What a request is told while the database is read-only, away or out of connections."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, OperationalError, connection
from django.test import Client
from psycopg_pool import ConnectionPool

from config import connection_pool
from recovery.auth.feature_gates import Gate
from recovery.base.transactions import impatiently, is_contended
from recovery.models import Run, Switch
from recovery.observability.outages import AWAY, BUSY, LOCKED, READ_ONLY, outage_behind
from tests.deploy.estate import undone
from tests.deploy.test_routes import API, PAGES, filled, rows, send
from tests.support.api import person
from tests.support.ledger import eventually

HTML = {"Accept": "text/html"}


@contextmanager
def read_only():
    with undone():
        connection.cursor().execute("SET LOCAL transaction_read_only = on")
        yield


@contextmanager
def failing(condition):
    """PostgreSQL answers every query with this error."""

    def fail(execute, sql, params, many, context):
        if "SAVEPOINT" not in sql:
            sql, params = f"DO $$ BEGIN RAISE {condition}; END $$", None
        return execute(sql, params, many, context)

    with undone(), connection.execute_wrapper(fail):
        yield


def is_refusal(answer, cause):
    return answer.status_code == 503 and answer.headers["Retry-After"] == "5" and cause in answer.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outage", "cause", "least"),
    [(read_only, READ_ONLY, 30), (lambda: failing("too_many_connections"), AWAY, 65)],
    ids=["read-only", "out of connections"],
)
def test_every_route_answers_as_usual_or_503(estate, outage, cause, least):
    refused, wrong = 0, []
    for table, client_of in ((rows(API, "/api/v1"), estate.with_key), (rows(PAGES), estate.signed_in)):
        for method, path, statuses, body in table:
            client = client_of("admin")
            client.raise_request_exception = False
            with outage():
                answer = send(client, method, filled(path, estate.names), filled(body, estate.names))
            if is_refusal(answer, cause) or (path == "/readyz" and answer.status_code == 503):
                refused += 1
            elif answer.status_code != statuses[3]:
                wrong.append(f"{method} {path}: {answer.status_code} {answer.text[:150]!r}")
    assert not wrong, "\n".join(wrong)
    assert refused >= least


@pytest.fixture
def browser(db):
    client = Client(raise_request_exception=False, headers=HTML)
    client.force_login(person("ada", superuser=True))
    return client


def test_a_person_is_shown_a_page_that_says_why(browser):
    for path in ("/inbox/", "/admin/", "/admin/recovery/run/"):
        with failing("admin_shutdown"):
            answer = browser.get(path)
        assert is_refusal(answer, AWAY) and "<h1>Not available" in answer.text
    with read_only():
        answer = browser.post("/admin/auth/group/add/", {"name": "legal"})
    assert is_refusal(answer, READ_ONLY) and "may not have been saved" in answer.text
    with failing("lock_not_available"):
        assert is_refusal(browser.get("/inbox/"), LOCKED)


def test_a_session_that_cannot_be_saved_is_not_blamed_on_the_request(browser, settings):
    settings.SESSION_SAVE_EVERY_REQUEST = True
    with read_only():
        assert is_refusal(browser.get("/inbox/"), READ_ONLY)
    assert browser.get("/inbox/", headers={"Host": "elsewhere.example"}).status_code == 400


def test_a_fault_in_the_code_is_still_a_500(browser):
    for path in ("/inbox/", "/api/v1/runs"):
        with failing("unique_violation"):
            answer = browser.get(path)
        assert answer.status_code == 500 and "Retry-After" not in answer.headers
    browser.raise_request_exception = True
    with pytest.raises(IntegrityError), failing("unique_violation"):
        browser.get("/inbox/")


def test_the_probe_and_the_commands_name_a_read_only_database(client, db):
    with read_only():
        assert is_refusal(client.get("/readyz"), READ_ONLY)
        assert client.get("/healthz").status_code == 200
        call_command("doctor", stdout=(printed := io.StringIO()))
        assert "note: The database is read-only" in printed.getvalue()
        with pytest.raises(CommandError, match="read-only"):
            call_command("apikey", "ann")


@pytest.mark.parametrize(("wanted", "is_kept"), [("read-write", False), ("any", True)])
def test_the_pool_leaves_a_server_that_has_been_fenced(postgres, monkeypatch, wanted, is_kept):
    options = {"autocommit": True, "target_session_attrs": wanted}
    check = connection_pool._check_or_renew_all
    with ConnectionPool(postgres.url, kwargs=options, min_size=1, check=check) as pool:
        monkeypatch.setattr(connection_pool, "connection_pool", lambda: pool)
        with pool.connection() as first:
            first.execute("SET default_transaction_read_only = on")
        with pool.connection() as second:
            assert (second is first) == is_kept


def test_a_web_process_says_503_through_an_outage_and_then_serves(cluster):
    Gate.MCP_WRITE_TOOLS.switch(True)
    headers = {"Authorization": f"Bearer {person('ann').key}"}
    web = cluster.web("tests.recovery.worker_flows")
    http = httpx.Client(base_url=web.url, headers=headers, timeout=90)
    run = {"flow": "nap", "input": {"seconds": 1}}

    def start():
        return http.post("/api/v1/runs", json=run)

    def mcp(method, **params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http.post("/mcp", json=call, headers={"Accept": "application/json, text/event-stream"})

    def start_by_mcp():
        return mcp("tools/call", name="start_run", arguments={**run, "idempotency_key": "a"})

    def fence(value):
        with psycopg.connect(cluster.database_url, autocommit=True) as other:
            other.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            other.execute("SELECT pg_reload_conf()")
        eventually(lambda: http.get("/readyz").status_code == (503 if value == "on" else 200))

    try:
        fence("on")
        assert is_refusal(start(), READ_ONLY)
        assert f"unavailable: {READ_ONLY}" in start_by_mcp().json()["result"]["content"][0]["text"]
        assert http.get("/api/v1/runs").status_code == 200
    finally:
        fence("off")

    with ThreadPoolExecutor(4) as threads:
        with psycopg.connect(cluster.database_url) as other:
            other.execute(f"LOCK {Switch._meta.db_table}")
            listing = threads.submit(mcp, "tools/list")
            eventually(lambda: cluster.sql("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted"))
        assert listing.result().json()["error"]["message"].startswith(f"unavailable: {BUSY}")

        connection.close()
        cluster.postgres.stop()
        calls = [start, start_by_mcp, lambda: http.get("/metrics"), lambda: http.get("/readyz")]
        *answers, probe = threads.map(lambda call: call(), calls)
    assert [is_refusal(answer, AWAY) for answer in answers] == [True] * 3
    assert probe.status_code == 503
    assert "reconnection attempt in pool" in web.log.read_text()  # it began afresh, and did not back off
    cluster.postgres.start()
    assert start().status_code == 201
    assert Run.objects.count() == 1


def test_a_lock_timeout_that_is_reported_as_a_cancel_counts_as_a_lock_timeout(db):
    with pytest.raises(OperationalError) as raised, failing("query_canceled"), impatiently():
        connection.cursor().execute("SELECT")
    assert is_contended(raised.value)
    assert LOCKED in str(outage_behind(raised.value))
