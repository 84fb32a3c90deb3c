"""Streams from real workers, read through a real web process."""

import asyncio
import json
from contextlib import ExitStack, contextmanager
from itertools import islice

import httpx
import psutil
import pytest

import bide
from recovery.auth.access import revoke_keys
from recovery.models import ApiKey, StreamEvent
from tests.recovery.engine import stream_flows as flows
from tests.support.api import person
from tests.support.ledger import eventually

FLOWS = flows.__name__
CONNECTIONS = "SELECT FROM pg_stat_activity WHERE datname = current_database()"


@contextmanager
def listening(client, run, last=""):
    with client.stream("GET", f"/runs/{run.id}/streams/text", headers={"Last-Event-ID": last}) as response:

        def events():
            fields = {}
            for line in response.iter_lines():
                if line:
                    fields.update([line.split(": ", 1)])
                elif "data" in fields:
                    yield fields.get("id"), fields.get("event"), json.loads(fields["data"])
                    fields = {}

        yield response.status_code, events()


def client_of(web, user):
    headers = {"Authorization": f"Bearer {user.key}"}
    return httpx.Client(base_url=f"{web.url}/api/v1", headers=headers, timeout=30)


def test_a_client_that_reconnects_across_a_kill_is_told_that_the_step_started_over(cluster, ledger):
    worker, web = cluster.worker(FLOWS, BIDE_LEASE="2s"), cluster.web(FLOWS)
    run = bide.start(flows.write)
    with client_of(web, person("ann")) as client:
        with listening(client, run) as (_, events):
            title, one, two = islice(events, 3)
        assert ([title[2], one[2], two[2]], run.state()) == (["title", "one", "two"], {"step": "writing"})
        worker.kill()
        ledger.release("writing")
        with listening(client, run, two[0]) as (_, events):
            cluster.worker(FLOWS, BIDE_LEASE="2s")
            rest = [(kind, data) for _, kind, data in events]
    assert rest == [
        ("restart", {"step": "_write", "discard": [int(one[0]), int(two[0])]}),
        *[(None, word) for word in ("one", "two", "three")],
        ("end", {"status": "succeeded"}),
    ]


def test_open_streams_hold_no_thread_and_go_with_their_client_or_key(cluster):
    web, ann, run = cluster.web(FLOWS, BIDE_LONG_POLLS=40), person("ann"), bide.start(flows.write)

    def status():
        with listening(client, run) as (code, _):
            return code

    with client_of(web, ann) as client:
        with ExitStack() as stack:
            assert {stack.enter_context(listening(client, run))[0] for _ in range(36)} == {200}
            assert status() == 503
            eventually(lambda: psutil.Process(web.pid).num_threads() < 20, 10)
            assert len(cluster.sql(CONNECTIONS)) < 15
        eventually(lambda: status() == 200, 10)
        with listening(client, run) as (_, events):
            revoke_keys(ApiKey.objects.all())
            bide.cancel(run)
            assert list(events) == []
        assert status() == 401


def test_fifty_steps_stream_at_once_in_order_on_few_connections(cluster, ledger):
    cluster.worker(FLOWS)
    run = bide.start(flows.many)
    eventually(lambda: StreamEvent.objects.count() == 2000, 30)
    assert len(cluster.sql(CONNECTIONS)) < 20
    with pytest.raises(bide.TimedOut):
        list(run.stream("text", timeout=0.2))
    ledger.release("counted")
    items = list(run.stream("text", timeout=60))
    assert sorted(items, key=lambda item: item[0]) == [[n, token] for n in range(50) for token in range(40)]


def test_a_run_that_is_warm_on_two_workers_streams_each_item_once(cluster):
    cluster.worker(FLOWS), cluster.worker(FLOWS)
    run = bide.start(flows.turns, {"count": 120})

    async def read():
        handle = await bide.get.aio(run.id)
        return [item async for item in handle.stream.aio("turns", timeout=60)], await handle.state.aio()

    assert asyncio.run(read()) == (list(range(120)), {})
