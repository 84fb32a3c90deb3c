"""Requests with `?wait=`, held by the ASGI middleware. Its server is a real uvicorn, on a thread."""

import asyncio
import gc
import resource
import select
import threading
from types import SimpleNamespace

import httpx
import psutil
import pytest
import uvicorn
from anyio.from_thread import start_blocking_portal
from django.core.asgi import get_asgi_application
from django.db import OperationalError

import bide
from bide._local.processes import free_port
from bide.testing import Harness
from recovery.api import runs, turns
from recovery.auth.access import issue_key, revoke_keys
from recovery.base.redis_client import redis_client
from recovery.deadlines import pubsub
from recovery.deadlines.subscription import subscription
from recovery.models import ApiKey, Run
from tests.recovery.worker_flows import listen
from tests.support.api import Api, person
from tests.support.flows import as_flow
from tests.support.ledger import eventually
from tests.support.polls import Polls, answer_on


@pytest.fixture
def ann(transactional_db):
    return person("ann", groups=["finance"])


@pytest.fixture
def web(ann, settings, monkeypatch):
    """Only a hint ends a wait. `passes` has each poll that Django has served."""
    monkeypatch.setattr(pubsub, "_RECHECK_SECONDS", 600)
    settings.BIDE_LONG_POLLS = 10
    django, port, passes = get_asgi_application(), free_port(), []

    async def counted(scope, receive, send):
        await django(scope, receive, send)
        passes.append(scope["path"])

    app = bide.LongPolls(counted)
    options = {"lifespan": "off", "log_config": None, "timeout_graceful_shutdown": 1}
    server = uvicorn.Server(uvicorn.Config(app, port=port, **options))
    thread = threading.Thread(target=server.run)
    thread.start()
    eventually(lambda: server.started)

    def holds(count):
        """Each has been read since it began to listen."""
        waiters = app._waiters
        eventually(lambda: len(waiters._waiting) == app._open == count and not waiters._hinted)
        eventually(lambda: subscription.is_live or not count)

    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", passes=passes, holds=holds, app=app)
    server.should_exit = True
    thread.join()
    gc.collect()  # closes the connections of the server's threads, which later tests would count


@pytest.fixture
def polls(web, ann):
    with Polls(web, ann.key) as made:
        yield made


@pytest.fixture
def run(ann):
    with Harness() as flows:
        return flows.start(as_flow(lambda: bide.receive("go")))


def status_on(opened):
    code, body = answer_on(opened)
    return body["status"] if code == 200 else code


def test_runs_tasks_and_proposals_are_held_until_they_end(web, polls, ann, run):
    with Harness() as flows:
        task = flows.start(as_flow(lambda: bide.ask("Go on?", to="group:finance").outcome)).task
        proposal = Api(ann).post("/proposals", {"tool": "wire", "approvers": "group:finance"}).json()
    paths = [f"/runs/{run.id}", f"/human-tasks/{task.id}", f"/proposals/{proposal['id']}"]
    opened = [polls.open(path, wait=60) for path in paths]
    for place, run_id in enumerate([run.id, task.run_id, proposal["run_id"]]):
        web.holds(3 - place)
        assert len(web.passes) == 3 + place
        bide.cancel(run_id)
        opened[place].settimeout(30)
        assert status_on(opened[place]) == "cancelled"


def test_what_needs_no_wait_is_answered_in_one_pass(web, polls, run):
    path, outsider = f"/runs/{run.id}", person("bo", workspace="other")
    refused = [polls.open(path, key="wrong"), polls.open(path, key=outsider.key), polls.open(path, wait=61)]
    assert [status_on(opened) for opened in refused] == [401, 404, 422]
    bide.cancel(run.id)
    assert status_on(polls.open(path)) == "cancelled"
    web.holds(0)
    assert len(web.passes) == 4


def test_a_poll_that_runs_out_shows_the_present_and_its_renewal_takes_one_pass(web, polls, ann, run):
    def ran_out(priority, key=None):
        opened = polls.open(f"/runs/{run.id}", wait=2, key=key)
        eventually(lambda: web.app._waiters._waiting)
        Run.objects.update(priority=priority)
        assert answer_on(opened)[1]["priority"] == priority
        web.holds(0)
        return len(web.passes)

    assert [ran_out(1), ran_out(2)] == [2, 3]
    assert status_on(polls.open(f"/runs/{run.id}", wait=2, key="wrong")) == 401
    counts = redis_client().keys(f"bide:rate:{ApiKey.objects.get().id}:*")
    assert sum(map(int, redis_client().mget(counts))) == 2


def test_a_key_that_is_revoked_meanwhile_is_told_nothing(web, polls, ann, run):
    opened = polls.open(f"/runs/{run.id}")
    web.holds(1)
    revoke_keys(ApiKey.objects.all())
    bide.cancel(run.id)
    assert status_on(opened) == 401


def test_a_run_that_starts_over_is_followed(web, polls, ann):
    again = as_flow(lambda n=0: n if n == 2 else [bide.receive("go"), bide.start_over({"n": n + 1})])
    with Harness() as flows:
        first = flows.start(again)
    opened = polls.open(f"/runs/{first.id}")
    for passes in (1, 2):
        eventually(lambda passes=passes: len(web.passes) == passes)
        web.holds(1)
        waited_for = first.row.latest_id
        with Harness() as flows:
            flows.signal("go")
        pubsub.publish(waited_for)  # the harness sends no hints
    assert answer_on(opened)[1]["result"] == 2


def test_a_lost_hint_is_made_up_for_by_one_query_for_all(web, polls, run, monkeypatch):
    asked, not_stopped = [], runs._not_stopped
    monkeypatch.setattr(runs, "_not_stopped", lambda ids: asked.append(set(ids)) or not_stopped(ids))
    others = bide.start_many(listen, [{"correlation": "a"}, {"correlation": "b"}])
    opened = [polls.open(f"/runs/{one.id}") for one in (run, *others)]
    web.holds(3)
    monkeypatch.setattr(pubsub, "_RECHECK_SECONDS", 0.1)
    pubsub.publish(run.id)  # nothing has ended, so nobody passes through Django
    eventually(lambda: {run.id, *(other.id for other in others)} in asked)
    assert len(web.passes) == 3
    monkeypatch.setattr(pubsub, "publish", lambda subject: None)
    bide.cancel(others[0].id)
    opened[1].settimeout(30)
    assert status_on(opened[1]) == "cancelled"


def test_a_client_that_has_gone_is_released_with_no_further_pass(web, polls, run):
    polls.open(f"/runs/{run.id}")
    web.holds(1)
    polls.hang_up()
    eventually(lambda: not web.app._open, 30)
    assert len(web.passes) == 1 and not web.app._open_of and not subscription._listeners


def test_past_the_limit_a_poll_is_refused_and_one_caller_cannot_reach_it(web, polls, ann, run):
    path, other_key = f"/runs/{run.id}", issue_key(ann, "default")
    for _ in range(9):
        polls.open(path)
    web.holds(9)
    assert status_on(polls.open(path, wait=5)) == 503
    polls.open(path, key=other_key)
    web.holds(10)
    with httpx.Client(base_url=f"{web.url}/api/v1", headers={"Authorization": f"Bearer {other_key}"}) as http:
        refusal = http.get(path, params={"wait": 1}, timeout=60)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "5")
        assert "By BIDE_LONG_POLLS, this process holds 10" in refusal.json()["detail"]
        assert http.get(path, timeout=60).status_code == 200


def test_held_polls_outlast_an_outage_and_those_in_line_share_its_news(web, polls, run, monkeypatch):
    down, found_out, failed, not_stopped = [], threading.Event(), [], runs._not_stopped

    def read(ids):
        if down:
            found_out.wait()
            failed.append(ids)
            raise OperationalError
        return not_stopped(ids)

    monkeypatch.setattr(runs, "_not_stopped", read)
    monkeypatch.setattr(turns, "_TURN_SECONDS", 600)
    held = polls.open(f"/runs/{run.id}")
    web.holds(1)
    down.append(True)
    arriving = [polls.open(f"/runs/{run.id}") for _ in range(8)]
    try:
        eventually(lambda: web.app._turns._in_line == 8)
    finally:
        found_out.set()
    assert [status_on(opened) for opened in arriving] == [503] * 8
    web.holds(1)
    assert len(web.passes) <= 1 + 2
    failed.clear()
    pubsub.publish(run.id)
    eventually(lambda: failed)
    down.clear()
    bide.cancel(run.id)
    held.settimeout(30)
    assert status_on(held) == "cancelled"


class Line:
    """Polls that take their turns, and keep them until they are let go."""

    def __init__(self):
        self.turns, self.begun, self.let_go, self.tasks = turns.Turns(), [], asyncio.Event(), []

    async def join(self, caller, count, news=False):
        async def work():
            self.begun.append((caller, news))
            await self.let_go.wait()

        self.tasks += [asyncio.create_task(self.turns.take(caller, work, news=news)) for _ in range(count)]
        await self.settle()

    async def settle(self):
        for _ in range(50):
            await asyncio.sleep(0)


def in_a_loop(test):
    with start_blocking_portal() as loop:
        loop.call(test, Line())


def test_a_burst_delays_neither_another_caller_nor_news(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 600)

    @in_a_loop
    async def _(line):
        await line.join(b"ann", 50)
        await line.join(b"bo", 1)
        await line.join(b"ann", 1, news=True)
        await line.join(b"cy", 1)
        assert line.begun == [(b"ann", False), (b"ann", False), (b"bo", False), (b"ann", True)]
        line.let_go.set()
        await asyncio.gather(*line.tasks)
        assert line.begun.index((b"cy", False)) == 4


def test_a_slow_pass_gives_up_its_turn(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)

    @in_a_loop
    async def _(line):
        await line.join(b"ann", 6)
        assert len(line.begun) == 6
        line.let_go.set()


def test_a_backlog_gives_way_to_other_requests(monkeypatch):
    monkeypatch.setattr(turns, "_HEAD_START_SECONDS", 600)
    monkeypatch.setattr(turns, "_TURN_SECONDS", 600)

    @in_a_loop
    async def _(line):
        with line.turns.other_request():
            await line.join(b"ann", 200)
            line.let_go.set()
            await line.settle()
            assert len(line.begun) == 2  # which began before there was a backlog
        await asyncio.gather(*line.tasks)
        assert len(line.begun) == 200


def test_a_web_process_holds_more_polls_than_its_soft_limit_of_files_with_no_thread_each(cluster, ann, run):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, before[1]))
    try:
        web = cluster.web("tests.recovery.worker_flows")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    process, redis = psutil.Process(web.pid), cluster.redis_client()
    clients = len(redis.client_list())
    with Polls(web, ann.key) as polls:
        opened = [polls.open(f"/runs/{run.id}") for _ in range(200)]
        eventually(lambda: sum(map(int, redis.mget(redis.keys("bide:rate:*")))) == 200)
        assert process.num_threads() < 30 and len(redis.client_list()) < clients + 15
        assert len(cluster.sql("SELECT 1 FROM pg_stat_activity WHERE datname = current_database()")) < 15
        bide.cancel(run.id)
        assert {status_on(one) for one in opened} == {"cancelled"}
    assert "Redis is unavailable" not in web.log.read_text()


def test_a_hard_limit_of_files_lowers_the_limit_on_polls_and_is_named(cluster, ann, run):
    port = free_port()
    low = "import resource, uvicorn; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 100));"
    serve = f"uvicorn.run('config.asgi:application', port={port})"
    web = cluster.spawn("web", "manage", "shell", "-c", low + serve)
    web.url = f"http://127.0.0.1:{port}"
    web.wait_until(lambda: "Uvicorn running" in web.log.read_text())
    with Polls(web, ann.key) as polls:
        opened = [polls.open(f"/runs/{run.id}") for _ in range(69)]
        code, body = answer_on(select.select(opened, [], [], 60)[0][0])
    assert code == 503 and "By its limit of 100 open files, this process holds 75" in body["detail"]
