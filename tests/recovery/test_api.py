import json
import threading
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection
from django.test import Client

import bide
from bide.testing import Harness, Started
from recovery.deadlines.subscription import subscription
from recovery.models import ApiKey, Membership, Run
from tests.support.api import person
from tests.support.flows import as_flow
from tests.support.ledger import eventually


@pytest.fixture
def ann(api, flows):
    @bide.flow
    def order(amount: Decimal, tags: list[str] | None = None) -> dict:
        return {"amount": amount, "heard": bide.receive("go")}

    return api("ann")


def start(client, **body):
    return client.post("/runs", {"flow": "order", "input": {"amount": "1.10"}, **body})


def test_a_run_is_started_signalled_and_read(ann, flows):
    created = start(ann, key="k")
    assert (created.status_code, created.json()["status"]) == (201, "queued")
    path = f"/runs/{created.json()['id']}"
    flows.settle()
    parked = ann.get(path).json()
    assert (parked["reason"], parked["actions"]) == ("It is waiting for the signal “go”.", ["cancel"])
    assert parked["waits"][0]["correlation"] == "go"

    signal = {"correlation": "go", "idempotency_key": "1", "payload": [1]}
    assert [ann.post("/signals", signal).status_code for _ in range(2)] == [201, 200]
    assert ann.post("/signals", signal | {"payload": [2]}).status_code == 409
    flows.settle()
    again = start(ann, key="k")
    assert (again.status_code, again.json()["result"]) == (200, {"amount": "1.10", "heard": [1]})
    refused = ann.post(f"{path}/cancel")
    assert (refused.status_code, refused.json()["winner"]) == (409, {"status": "succeeded"})


def test_cancelling_twice_is_harmless(ann):
    path = f"/runs/{start(ann).json()['id']}/cancel"
    assert [ann.post(path).json()["reason"] for _ in range(2)] == ["Cancelled by ann."] * 2


def test_lists_page_and_filter(ann, flows):
    ids = [start(ann, key=str(n)).json()["id"] for n in range(5)]
    ann.post(f"/runs/{ids[0]}/cancel")
    first = ann.get("/runs", limit=3).json()
    second = ann.get("/runs", limit=3, cursor=first["next"]).json()
    assert [run["id"] for run in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert [run["id"] for run in ann.get("/runs", status="cancelled").json()["items"]] == ids[:1]
    assert [run["id"] for run in ann.get("/runs", key="3", flow="order").json()["items"]] == [ids[3]]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/runs", {"flow": "ordre"}, 422, "flow"),
        ("/runs", {"flow": "\ud800\x00"}, 422, "flow"),
        ("/runs", {}, 422, "flow"),
        ("/runs", {"flow": "order", "inputs": {}}, 422, "inputs"),
        ("/runs", {"flow": "order", "input": [1]}, 422, "input"),
        ("/runs", {"flow": "order"}, 422, "input.amount"),
        ("/runs", {"flow": "order", "input": {"amount": "lots"}}, 422, "input.amount"),
        ("/runs", {"flow": "order", "input": {"amount": 1, "tags": [1]}}, 422, "input.tags.0"),
        ("/runs", {"flow": "order", "input": {"amount": 1, "colour": 1}}, 422, "input.colour"),
        ("/runs", {"flow": "order", "input": {"amount": 1}, "key": "a\x00"}, 422, "key"),
        ("/runs", {"flow": "order", "input": {"amount": 1, "tags": ["x" * 2**20]}}, 413, "input"),
        ("/signals", {"correlation": "c", "payload": "x" * 2**20}, 413, "payload"),
        ("/signals", {"correlation": "c", "payload": "x" * 2**24}, 413, "body"),
        ("/signals", {"correlation": "c", "payload": nested(101)}, 422, "payload"),
        ("/signals", "[" * 100_000, 422, "body"),
        ("/signals", {"correlation": f"bide:{uuid4()}"}, 422, "correlation"),
    ],
    ids=range(16),
)
def test_bad_input_is_refused_by_field(ann, path, body, status, field):
    response = ann.post(path, body if isinstance(body, str) else json.dumps(body))
    assert (response.status_code, response["Content-Type"]) == (status, "application/problem+json")
    assert response.json()["errors"][0]["field"] == field
    assert not Run.objects.exists()


def test_the_limits_themselves_are_allowed(ann):
    for payload in (nested(100), "x" * (2**20 - 2)):
        assert ann.post("/signals", {"correlation": "c", "payload": payload}).status_code == 201


def test_every_error_is_a_problem(ann, api):
    answers = [
        (ann.post("/runs", "{"), 400),
        (api().get("/runs"), 401),
        (ann.get("/runs/7"), 404),
        (ann.post("/nothing"), 404),
        (ann.delete("/runs"), 405),
        (ann.get("/runs", key="\x00"), 422),
        (ann.get("/runs", limit=0), 422),
    ]
    for response, status in answers:
        assert (response.status_code, response["Content-Type"]) == (status, "application/problem+json")
        assert response.json()["status"] == status


def test_roles_and_workspaces(ann, api):
    path = f"/runs/{start(ann).json()['id']}"
    viewer, outsider = api("vic", role="viewer"), api("oz", role="admin", workspace="other")
    assert viewer.get(path).status_code == 200
    assert {start(viewer).status_code, viewer.post(f"{path}/cancel").status_code} == {403}
    assert ann.post(f"{path}/retry").status_code == 403
    assert {outsider.get(path).status_code, outsider.post(f"{path}/cancel").status_code} == {404}
    assert outsider.get("/runs").json()["items"] == []


def test_a_key_is_stored_as_a_digest_and_follows_its_user(ann):
    assert ann.user.key not in str(list(ApiKey.objects.values()))
    Membership.objects.update(role="viewer")
    assert start(ann).status_code == 403
    ann.user.is_active = False
    ann.user.save()
    assert ann.get("/runs").status_code == 401


def test_a_session_needs_its_csrf_token_to_write(ann):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(ann.user)
    assert browser.get("/api/v1/runs").status_code == 200
    assert browser.get("/api/v1/runs", headers={"Bide-Workspace": "other"}).status_code == 403
    assert browser.post("/api/v1/signals", {"correlation": "c"}, "application/json").status_code == 403


def test_a_recovery_action_is_resolved_by_an_admin_against_its_version(api, flows):
    pay = bide.effect(name="pay")(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: pay()))
    admin, member = api("ada", role="admin"), api("ann")
    assert member.get(f"/runs/{run.id}").json()["actions"] == ["resolve", "cancel"]
    (action,) = member.get("/recovery-actions").json()["items"]
    path = f"/recovery-actions/{action['id']}/resolve"
    choice = {"resolution": "happened", "version": action["version"], "result": "ok"}
    assert member.post(path, choice).status_code == 403
    assert admin.post(path, choice | {"version": 7}).status_code == 409
    assert admin.post(path, choice | {"resolution": "shrug"}).status_code == 422
    assert admin.post(path, choice).json()["resolved_by"] == "ada"
    flows.settle()
    assert (run.result, admin.get("/recovery-actions").json()["items"]) == ("ok", [])


def test_waiting_for_a_run_is_told_by_a_hint(
    transactional_db, api, django_assert_max_num_queries, monkeypatch
):
    monkeypatch.setattr("recovery.deadlines.pubsub._RECHECK_SECONDS", 600)
    ann = api("ann")
    with Harness() as flows:
        run = flows.start(as_flow(lambda: bide.receive("go")))
    assert ann.get(f"/runs/{run.id}", wait=0.05).json()["status"] == "waiting"

    def cancel_once_it_listens():
        eventually(lambda: subscription.is_live and subscription._listeners)
        bide.cancel(run.id)
        connection.close()

    canceller = threading.Thread(target=cancel_once_it_listens)
    canceller.start()
    with django_assert_max_num_queries(11):
        assert ann.get(f"/runs/{run.id}", wait=60).json()["status"] == "cancelled"
    canceller.join()
    assert Started(run.id).status == "cancelled"


def test_metrics_need_an_admin_and_count_what_committed(ann, flows, client):
    start(ann)
    flows.settle()
    flows.signal("go")
    assert client.get("/metrics").status_code == 401
    assert ann.client.get("/metrics").status_code == 403
    text = client.get("/metrics", headers={"Authorization": f"Bearer {person('ada', 'admin').key}"}).text
    for line in ('segments_total{closure="completed"} 1.0', 'signals_total{outcome="delivered"} 1.0'):
        assert f"bide_{line}" in text
    fired = [line for line in text.splitlines() if line.startswith("bide_deadlines_fired_total")]
    assert sum(float(line.split()[-1]) for line in fired if 'queue="runs"' in line) == 2


def test_the_api_is_documented_without_a_cdn(client):
    assert "/api/v1/runs" in client.get("/api/openapi.json").json()["paths"]
    assert "https://" not in client.get("/api/docs").text
