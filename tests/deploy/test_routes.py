"""Every route against every role. A route that is missing from these tables fails the first test."""

import json
import re
from functools import partial

import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from django.contrib import admin
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connections
from django.urls import URLResolver, get_resolver, resolve, reverse

from bide.mcp import server, tools
from bide.urls import api
from config.mcp.endpoint import WithMcp
from recovery.auth.feature_gates import Gate
from tests.deploy.estate import ROLES, undone

# The route, then the status for: anonymous, viewer, member, admin, outsider. Then the body, if any.
# The member made the proposal and the transfer, and all four are in the group that is asked.
API = """
GET    /runs                          401 200 200 200 200
POST   /runs                          401 403 201 201 201 {"flow": "<flow>"}
GET    /runs/<run>                    401 200 200 200 404
GET    /runs/<run>/calls              401 200 200 200 404
GET    /runs/<run>/attempts           401 200 200 200 404
GET    /runs/<run>/state              401 200 200 200 404
GET    /runs/<failed>/streams/<flow>  401 200 200 200 404
POST   /runs/<run>/cancel             401 403 200 200 404
POST   /runs/<failed>/retry           401 403 403 200 404
POST   /runs/<failed>/fork            401 403 403 201 404 {"call": "<call>"}
POST   /runs/<failed>/erase           401 403 403 200 404
POST   /bulk/cancel                   401 403 200 200 200 {"ids": ["<unknown>"]}
POST   /bulk/retry                    401 403 403 200 200 {"ids": ["<unknown>"]}
GET    /flows                         401 200 200 200 200
PUT    /flows/<flow>                  401 403 403 200 200 {"paused": true}
GET    /workspace                     401 200 200 200 200
PUT    /workspace                     401 403 403 403 403 {"concurrency": 2}
GET    /schedules                     401 200 200 200 200
POST   /signals                       401 403 201 201 201 {"correlation": "go"}
GET    /signals/<unknown>             401 404 404 404 404
GET    /recovery-actions              401 200 200 200 200
GET    /recovery-actions/<action>     401 200 200 200 404
POST   /recovery-actions/<action>/resolve 401 403 403 409 404 {"resolution": "not_happened", "version": 99}
GET    /human-tasks                   401 200 200 200 200
POST   /human-tasks                   401 403 201 201 201 {"title": "Go on?", "to": "group:finance"}
POST   /human-tasks/complete          401 403 200 200 200 {"ids": ["<unknown>"], "outcome": "approved"}
GET    /human-tasks/export?since=2026 401 403 403 200 200
GET    /human-tasks/<task>            401 200 200 200 404
PATCH  /human-tasks/<task>            401 403 200 200 404 {"priority": "high"}
POST   /human-tasks/<task>/complete   401 403 200 200 404 {"outcome": "approved"}
POST   /human-tasks/<task>/claim      401 403 200 200 404
POST   /human-tasks/<task>/start      401 403 200 200 404
POST   /human-tasks/<task>/release    401 403 200 200 404
POST   /human-tasks/<task>/reassign   401 403 200 200 404 {"to": "user:ann"}
POST   /human-tasks/<task>/delegate   401 403 200 200 404 {"to": "user:ann"}
POST   /human-tasks/<task>/comments   401 403 201 201 404 {"comment": "Looks fine."}
GET    /human-tasks/<task>/draft      401 403 404 404 404
PUT    /human-tasks/<task>/draft      401 403 200 200 404 {"comment": "Half done"}
DELETE /human-tasks/<task>/draft      401 403 204 204 404
GET    /human-tasks/<task>/files/<file> 401 404 404 404 404
GET    /absences                      401 200 200 200 200
POST   /absences 401 403 201 201 422 {"substitute":"ann","first_day":"2099-01-01","last_day":"2099-01-02"}
DELETE /absences/<unknown>            401 403 404 404 404
GET    /requests                      401 200 200 200 200
POST   /waits/<wait>/resolve          401 403 200 200 404 {"outcome": "approved"}
GET    /proposals                     401 200 200 200 200
POST   /proposals                     401 403 201 201 201 {"tool": "mail", "approvers": "group:finance"}
GET    /proposals/<proposal>          401 200 200 200 404
POST   /proposals/<proposal>/edit     401 403 403 201 404 {"plan_hash": "<plan>", "target": "elsewhere"}
POST   /proposals/<proposal>/redeem   401 403 409 403 404 {"plan_hash": "<plan>"}
POST   /proposals/<proposal>/report   401 403 409 403 404 {"outcome": "succeeded"}
POST   /engagement/events             401 403 403 202 202 {"event": "order.shipped"}
GET    /engagement/retention          401 403 403 200 200
PUT    /engagement/retention          401 403 403 403 403 {"engagement_sends_retain_days": 30}
GET    /engagement/sends              401 403 403 200 200
GET    /engagement/outbox             401 403 403 200 200
POST   /engagement/outbox/<message>/redispatch 401 403 403 200 404
POST   /engagement/outbox/<message>/try-now 401 403 403 409 404
GET    /engagement/suppressions       401 403 403 200 200
POST   /engagement/suppressions       401 403 403 201 201 {"address": "cy@example.com"}
DELETE /engagement/suppressions/<suppression> 401 403 403 204 404
GET    /engagement/callback-secret    401 403 403 200 200
GET    /transfers                     401 200 200 200 200
POST   /transfers                     401 403 201 201 422 a file for user:ann
GET    /transfers/<transfer>          401 200 200 200 404
GET    /transfers/<transfer>/evidence 401 403 403 200 404
POST   /transfers/<transfer>/cancel   401 403 200 200 404
POST   /transfers/<transfer>/review   401 403 403 409 404 {"resolution": "retry", "version": 99}
POST   /files                         401 403 201 201 201 a file for nobody
GET    /files/<file>                  401 200 200 200 404
GET    /launches                      401 200 200 200 200
GET    /launches/<launch>             401 200 200 200 404
GET    /launches/<launch>/events      401 200 200 200 404
POST   /launches/<launch>/clean-up    401 403 403 409 404
POST   /launches/<launch>/reports     401 401 401 401 401 {}
GET    /repos                         401 200 200 200 200
POST   /repos                         401 403 403 201 201 {"name": "more", "url": "https://127.0.0.1:1/more.git"}
GET    /repos/<repo>                  401 200 200 200 404
PATCH  /repos/<repo>                  401 403 403 200 404 {"enabled": false}
DELETE /repos/<repo>                  401 403 403 204 404
POST   /repos/<repo>/sync             401 403 202 202 404
GET    /search?q=refund               401 200 200 200 200
GET    /deployment-state              401 200 200 200 200
"""
# With a session. Where a secret or a signature is what counts, no role stands in for it.
PAGES = """
GET    /                              302 302 302 302 302
GET    /healthz                       200 200 200 200 200
GET    /readyz                        200 200 200 200 200
GET    /metrics                       401 403 403 200 200
GET    /api/                          404 404 404 404 404
GET    /api/docs                      200 200 200 200 200
GET    /api/openapi.json              200 200 200 200 200
GET    /api/v1/openapi.json           302 302 302 302 302
GET    /api/v1/nowhere                404 404 404 404 404
GET    /oidc/login/                   404 404 404 404 404
GET    /oidc/callback/                404 404 404 404 404
GET    /inbox/                        302 200 200 200 200
POST   /inbox/confirm/                302 200 200 200 302 outcome=approved&tick-<task>=on
GET    /inbox/<task>/                 302 200 200 200 404
POST   /inbox/<task>/                 302 403 302 302 404 outcome=approved
POST   /inbox/<task>/draft/           403 403 204 204 404 comment=Half
GET    /inbox/proposals/<proposal>/edit/ 302 404 404 200 404
GET    /inbox/export/                 302 403 403 200 200
POST   /inbox/<task>/files/           404 404 422 422 404
GET    /inbox/<task>/files/<file>     302 404 404 404 404
GET    /inbox/settings/               302 200 200 200 200
GET    /inbox/new/                    302 200 200 200 200
POST   /inbox/new/<flow>/             302 403 403 403 403
POST   /inbox/uploads/default/        404 404 404 404 404
GET    /inbox/requests/               302 200 200 200 200
GET    /inbox/requests/<run>/         302 404 404 404 404
POST   /inbox/requests/<run>/withdraw/ 302 404 404 404 404
GET    /inbox/requests/<run>/files/<file>/ 302 404 404 404 404
GET    /answer/<unknown>/files/<file> 404 404 404 404 404
GET    /inbox/login/                  200 200 200 200 200
POST   /inbox/logout/                 302 302 302 302 302
GET    /answer/<unknown>              404 404 404 404 404
POST   /callback/<unknown>            404 404 404 404 404 {}
GET    /messages/<unknown>/           404 404 404 404 404
GET    /unsubscribe/<unknown>/        404 404 404 404 404
GET    /mailbox/                      302 404 404 404 404
POST   /slack/actions                 401 401 401 401 401 payload={}
POST   /anymail/postmark/tracking/    403 403 403 403 403 {}
POST   /teams/messages                403 403 403 403 403 {}
POST   /hooks/git/<repo>              401 401 401 401 401 {}
"""
# /mcp is served beside Django, with a key. A tool's refusal comes inside a 200, so its code stands here.
MCP = """
list_flows    401 200 200 200 200
list_runs     401 200 200 200 200
get_run       401 200 200 200 404 {"id": "<run>"}
list_tasks    401 200 200 200 200
get_task      401 200 200 200 404 {"id": "<task>"}
get_proposal  401 200 200 200 404 {"id": "<proposal>"}
search        401 200 200 200 200 {"query": "refund"}
start_run     401 403 200 200 200 {"flow": "<flow>", "idempotency_key": "k"}
send_signal   401 403 200 200 200 {"correlation": "go", "idempotency_key": "k"}
ask_human     401 403 200 200 200 {"title": "Go on?", "to": "group:finance", "idempotency_key": "k"}
propose_call 401 403 200 200 200 {"tool": "a", "arguments": {}, "approvers": "user:b", "idempotency_key": "k"}
cancel_run    401 403 200 200 404 {"id": "<run>", "idempotency_key": "k"}
"""
REFUSALS = {"forbidden:": 403, "not_found:": 404}


def rows(table, prefix=""):
    for line in table.strip().splitlines():
        method, path, *rest = line.split(maxsplit=7)
        yield method, prefix + path, [int(status) for status in rest[:5]], "".join(rest[5:])


def tool_rows():
    return rows("\n".join(f"MCP {line}" for line in MCP.strip().splitlines()))


def filled(text, names):
    return re.sub(r"<(\w+)>", lambda match: names[match[1]], text)


def routes_under(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        yield from routes_under(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def test_the_tables_miss_no_route():
    operations = {
        (method.upper(), re.sub(r"{\w+}", "*", path))
        for path, methods in api.get_openapi_schema(path_prefix="/api")["paths"].items()
        for method in methods
    }
    listed = {
        (method, re.sub(r"<\w+>", "*", path).partition("?")[0]) for method, path, *_ in rows(API, "/api/v1")
    }
    assert listed == operations
    offered = {tool.__name__ for tool in (*tools.READ, *tools.WRITE)}
    assert {tool for _, tool, *_ in tool_rows()} == offered

    some_id = "00000000-0000-0000-0000-000000000000"
    paths = [re.sub(r"<\w+>", some_id, path) for _, path, *_ in (*rows(API, "/api/v1"), *rows(PAGES))]
    routes = {route for route in routes_under(get_resolver().url_patterns) if not route.startswith("admin/")}
    assert {resolve(path.partition("?")[0]).route for path in paths} == routes


def send(client, method, path, body):
    if body.startswith("a file for "):
        return client.post(path, {"to": body.split()[-1], "file": SimpleUploadedFile("q3.txt", b"figures")})
    kind = "application/json" if body.startswith("{") else "application/x-www-form-urlencoded"
    return client.generic(method, path, body, kind)


@pytest.fixture
def call_tool(estate, monkeypatch):
    """Through the ASGI application. A tool's thread shares the test's connection, so it can be undone."""
    shared = connections["default"]

    async def in_the_tests_transaction(function):
        connections["default"] = shared
        return function()

    def call(role, _, tool, body):
        headers = {"Accept": "application/json, text/event-stream"}
        if user := estate.people[role]:
            headers["Authorization"] = f"Bearer {user.key}"
        params = {"name": tool, "arguments": json.loads(body or "{}")}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        answer = loop.call(partial(client.post, "/mcp", json=request, headers=headers))
        if answer.is_success and answer.json()["result"].get("isError"):
            answer.status_code = next((code for word, code in REFUSALS.items() if word in answer.text), 500)
        return answer

    Gate.MCP_WRITE_TOOLS.switch(True)
    monkeypatch.setattr(server, "_in_thread", in_the_tests_transaction)
    monkeypatch.setattr(shared, "_thread_sharing_count", 1)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(WithMcp(None)), base_url="http://127.0.0.1")
    with start_blocking_portal() as loop:
        yield call


@pytest.mark.slow
def test_every_route_against_every_role(estate, call_tool):
    wrong = []
    for table, request in (
        (rows(API, "/api/v1"), lambda role, *rest: send(estate.with_key(role), *rest)),
        (rows(PAGES), lambda role, *rest: send(estate.signed_in(role), *rest)),
        (tool_rows(), call_tool),
    ):
        for method, path, statuses, body in table:
            for role, expected in zip(ROLES, statuses, strict=True):
                with undone():
                    address = filled(path, estate.names)
                    answer = request(role, method, address, filled(body, estate.names))
                text = "" if getattr(answer, "streaming", False) else answer.text
                seen = [name for name, id in estate.ids.items() if id in text and id not in address]
                if answer.status_code != expected:
                    wrong.append(f"{method} {path} as {role}: {answer.status_code} {text[:150]!r}")
                elif seen and role in ("anonymous", "outsider"):
                    wrong.append(f"{method} {path} shows {role} the {seen}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
def test_every_admin_screen_against_every_role(estate):
    clients = {role: estate.signed_in(role) for role in ROLES}
    opened = 0
    for model in admin.site._registry:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        listing = reverse(f"{name}_changelist")
        for role in ("anonymous", "viewer", "member"):
            assert clients[role].get(listing)["Location"].startswith("/admin/login/"), (listing, role)
        ours, theirs = (clients[role].get(listing, follow=True) for role in ("admin", "outsider"))
        assert ours.status_code == theirs.status_code in (200, 403), listing
        assert not [id for id in estate.ids.values() if id in theirs.text], listing
        if any(field.name == "workspace" for field in model._meta.fields):
            for row in model._default_manager.filter(workspace="default")[:1]:
                page = reverse(f"{name}_change", args=[row.pk])
                opened += clients["admin"].get(page).status_code == 200
                assert clients["outsider"].get(page).status_code in (302, 403, 404), page
    assert opened >= 8
