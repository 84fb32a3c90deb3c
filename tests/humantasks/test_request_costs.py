"""What each request of an approval costs, in statements and in crossings to its thread."""

import asyncio
from collections import Counter

import httpx
import pytest
from asgiref.sync import AsyncToSync, SyncToAsync
from django.db import connection
from django.db.models.sql.compiler import SQLCompiler
from django.test.utils import CaptureQueriesContext

import bide
from config.asgi_handler import OneThreadHandler


@bide.flow
def costed_approval() -> bool:
    return bool(bide.ask("Pay?", to="group:finance"))


def counting(monkeypatch, counts, kind, method):
    original = getattr(kind, method)

    def counted(*args, **kwargs):
        counts[kind] += 1
        return original(*args, **kwargs)

    monkeypatch.setattr(kind, method, counted)


def test_an_approval_makes_few_statements_and_compiles_fewer(flows, api, monkeypatch):
    clerk, counts, costs = api("clerk", groups=["finance"]), Counter(), {}
    monkeypatch.setattr("recovery.auth.hidden_runs.declared", dict)  # other tests' hidden flows add a query
    counting(monkeypatch, counts, SQLCompiler, "pre_sql_setup")

    def ask(name, method, *args, **query):
        counts.clear()
        with CaptureQueriesContext(connection) as made:
            reply = method(*args, **query).json()
        costs[name] = len(made), counts[SQLCompiler]
        flows.settle()
        return reply

    for _ in range(2):  # the first compiles what the second reuses
        run = ask("start", clerk.post, "/runs", {"flow": "costed_approval"})["id"]
        [task] = ask("find", clerk.get, "/human-tasks", run=run)["items"]
        ask("approve", clerk.post, f"/human-tasks/{task['id']}/complete", {"outcome": "approved"})
        assert ask("result", clerk.get, f"/runs/{run}", wait=60)["result"] is True

    most = {"start": (5, 4), "find": (5, 1), "approve": (33, 16), "result": (7, 2)}
    for name, (statements, compiled) in costs.items():
        assert statements <= most[name][0] and compiled <= most[name][1], costs


def get(path):
    async def send():
        transport = httpx.ASGITransport(OneThreadHandler())
        async with httpx.AsyncClient(transport=transport, base_url="http://testserver") as client:
            return await client.get(path)

    return asyncio.run(send())


def test_a_request_runs_its_middleware_and_view_in_one_call(transactional_db, monkeypatch):
    counts = Counter()
    counting(monkeypatch, counts, SyncToAsync, "thread_handler")
    counting(monkeypatch, counts, AsyncToSync, "__call__")
    reply = get("/api/v1/runs")
    assert (reply.status_code, reply.headers["X-Frame-Options"]) == (401, "DENY")
    assert counts == {SyncToAsync: 3}  # the other two send the signals that begin and end a request


@pytest.mark.parametrize(("name", "status"), [("base.css", 200), ("missing.css", 404)])
def test_static_files_are_served_with_the_same_headers(transactional_db, name, status):
    reply = get(f"/static/admin/css/{name}")
    assert (reply.status_code, reply.headers["X-Content-Type-Options"]) == (status, "nosniff")
    assert "Content-Security-Policy" in reply.headers
    assert len(reply.content) == int(reply.headers["Content-Length"]) > 0
