"""The report route, fed from a real root, and what people see of a launch."""

import base64
from types import SimpleNamespace

import pytest
from django.test import Client

from recovery.runners import leases, spawner
from recovery.runners.models import Launch
from tests.recovery.runners.support import HOLD, kill_runner
from tests.support.api import person
from tests.support.ledger import eventually

NOTHING = {"output_bytes": 0, "checkpoints": 0, "tool_events": 0}


@pytest.fixture
def one(job, monkeypatch):
    monkeypatch.setattr(spawner, "secrets", SimpleNamespace(token_urlsafe=lambda _: "token"))
    started = job(f'"$BIDE_RUNNER" tool deploy "<b>x</b>"; "$BIDE_RUNNER" checkpoint a; echo "<i>hi"; {HOLD}')
    eventually(lambda: started.root.output()[1])
    return started


def report(one, token="token", **changes):
    path, headers = f"/api/v1/launches/{one.launch.id}/reports", {"Authorization": f"Bearer {token}"}
    return Client().post(path, one.root.news(NOTHING) | changes, "application/json", headers=headers)


def test_reports_open_a_session_and_renew_the_lease_and_a_repeat_adds_nothing(one, flows):
    for _ in range(5):
        answer = report(one).json()
        flows.advance("10s")
    assert answer == {
        "seen": {"output_bytes": 6, "checkpoints": 1, "tool_events": 1},
        "period": 5,
        "over": False,
    }
    launch = one.launch
    assert (one.verdicts, launch.reports, launch.output_text, launch.checkpoint) == ([], 5, "<i>hi\n", "a")
    assert sorted(launch.events.values_list("kind", flat=True)) == ["launch", "provider", "tool"]

    overlapping = {"data": base64.b64encode(b"hi\nmore").decode(), "end": 10}
    report(one, output=overlapping)
    assert one.launch.output_text == "<i>hi\nmore"


def test_a_report_does_not_undo_a_suspension(one, flows):
    leases.suspend_all()
    report(one)
    flows.settle()
    assert (one.verdicts, one.launch.generation) == (["reattach"], 2)


def test_a_runner_that_reports_is_reattached_with_no_look_and_its_death_is_still_found(one, flows):
    report(one)
    kill_runner(one.launch)
    leases.suspend_all()
    flows.advance("1s")
    assert (one.verdicts, one.launch.attempt, one.launch.attempt_id) == (["reattach"], 1, None)
    one.look()
    assert (one.verdicts[-1], one.launch.attempt) == ("resume_dead_runner", 2)


def test_only_the_launchs_own_runner_may_report(one):
    other = {**one.launch.identity, "pid": 1}
    assert report(one, token="wrong").status_code == 401
    assert report(one, identity=other).status_code == 409
    assert report(one, exit={"code": 2**40, "timed_out": False}).status_code == 422
    assert Client().get("/api/v1/launches", headers={"Authorization": "Bearer token"}).status_code == 401
    assert one.launch.reports == 0


def test_a_reporting_runner_is_not_blocked_for_a_sandbox_that_cannot_be_reached(one, flows, settings):
    Launch.objects.update(sandbox="removed")
    report(one)
    leases.suspend_all()
    flows.settle()
    assert one.verdicts == ["reattach"]


def test_an_exit_that_is_reported_late_ends_a_block(one, flows, ledger):
    Launch.objects.update(sandbox="removed")
    flows.advance("1h")
    assert one.run.status == "blocked"
    Launch.objects.update(sandbox="local")
    ledger.release("end")
    eventually(lambda: one.root.read("exit"))
    assert report(one).json()["over"] and report(one).json()["over"]
    flows.settle()
    assert one.returned.exit_code == 0 and one.run.row.actions.get().state == "resolved"


def test_the_api_shows_a_launch_to_its_workspace_alone(one, api):
    report(one)
    path, ours, theirs = f"/launches/{one.launch.id}", api("ann", role="viewer"), api("bo", workspace="other")
    shown = ours.get(path).json()
    assert (shown["reason"], shown["output"], shown["checkpoint"]) == (
        "Attempt 1 is running.",
        "<i>hi\n",
        "a",
    )
    assert [item["id"] for item in ours.get("/launches", run=one.run.id).json()["items"]] == [shown["id"]]
    assert ours.get("/launches", state="exited").json()["items"] == []
    assert [item["name"] for item in ours.get(f"{path}/events").json()["items"]][-1] == "started"
    assert theirs.get("/launches").json()["items"] == []
    assert {theirs.get(path).status_code, theirs.get(f"{path}/events").status_code} == {404}


def test_the_admin_shows_a_blocked_launchs_evidence_and_resolves_it(one, client, flows):
    report(one)
    Launch.objects.update(attempt=3, identity=(third := {**one.launch.identity, "attempt": 3}))
    one.root.write("identity", third)
    kill_runner(one.launch)
    one.look()
    path = f"/admin/recovery/launch/{one.launch.id}"
    client.force_login(person("bo", role="admin", workspace="other"))
    assert {client.get(f"{path}/{page}/").status_code for page in ("change", "output")} == {404}

    client.force_login(person("root", role="admin"))
    action = one.run.row.actions.get()
    resolve = f"/admin/recovery/recoveryaction/{action.id}/do/resolve/"
    page = client.get(f"{path}/change/").text
    assert all(words in page for words in ("each of 3 attempts", "&lt;i&gt;hi", "&lt;b&gt;x", resolve))
    assert str(one.launch.id) in client.get("/admin/recovery/launch/", {"q": one.run.id}).text
    client.post(resolve, {"version": action.version, "resolution": "record_result", "result": " 0 "})
    flows.settle()
    assert (one.returned.exit_code, one.returned.output) == (0, "<i>hi\n")
