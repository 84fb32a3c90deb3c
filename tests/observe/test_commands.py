import io
import json

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from pydantic import BaseModel

import bide
from recovery.deadlines import pubsub
from recovery.models import Run, Workspace
from tests.observe.helpers import define_outcomes
from tests.support.api import person
from tests.support.flows import as_flow


class Refund(BaseModel):
    amount: int


def text(*argv):
    out = io.StringIO()
    call_command(*map(str, argv), stdout=out)
    return out.getvalue()


def data(*argv):
    return json.loads(text(*argv, "--json"))


def test_a_run_is_started_signalled_and_shown(flows, api, monkeypatch):
    as_flow(lambda order: bide.receive(order))
    started = data("runs", "start", "f", '{"order": "A-17"}', "--key", "k", "--label", "customer=acme")
    assert data("runs", "start", "f", '{"order": "A-17"}', "--key", "k")["id"] == started["id"]
    flows.settle()
    assert "It is waiting for the signal “A-17”. It has waited" in text("runs", "show", "k")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO('{"paid": "£5"}'.encode("utf-8-sig"))))
    assert data("runs", "signal", "A-17", "-", "--idempotency-key", "once")["state"] == "consumed"
    assert "Already" in text("runs", "signal", "A-17", '{"paid": "£5"}', "--idempotency-key", "once")
    flows.settle()
    shown = data("runs", "show", started["id"], "--wait", "1s")
    assert shown["result"] == {"paid": "£5"}
    assert shown == api("ann").get(f"/runs/{started['id']}").json()
    assert [run["key"] for run in data("runs", "list", "--label", "customer=acme")["items"]] == ["k"]


def test_runs_are_listed_a_page_at_a_time(flows):
    outcome = define_outcomes()
    for key in "abc":
        flows.start(outcome, {"status": "failed" if key != "b" else "succeeded"}, key=key)
    first = data("runs", "list", "--status", "failed", "--since", "1h", "--limit", 1)
    second = data("runs", "list", "--status", "failed", "--cursor", first["next"])
    assert [run["key"] for run in first["items"] + second["items"]] == ["c", "a"]
    assert f"--cursor {first['next']}" in text("runs", "list", "--limit", 1)
    assert text("runs", "list", "--flow", "absent") == "None found.\n"


def test_a_key_that_two_workspaces_share_cancels_nothing_until_one_is_named(flows):
    Workspace.objects.create(name="emea")
    flow = as_flow(lambda: bide.sleep("1d"))
    here, there = (flows.start(flow, key="k", workspace=name) for name in ("default", "emea"))
    with pytest.raises(CommandError, match="add --workspace"):
        text("runs", "cancel", "k")
    assert data("runs", "cancel", "k", "--workspace", "emea")["status"] == "cancelled"
    assert (here.status, there.status) == ("waiting", "cancelled")


def test_waiting_for_a_run_that_does_not_succeed_exits_3(flows):
    run = flows.start(define_outcomes(), {"status": "failed"})
    with pytest.raises(SystemExit, match="3"):
        text("runs", "show", run.id, "--wait", "1s")


def test_a_run_that_started_over_is_followed(flows, api):
    run = flows.start(
        as_flow(lambda again=False: bide.sleep("1d") if again else bide.start_over({"again": True}))
    )
    with pytest.raises(SystemExit, match="3"):
        text("runs", "show", run.id, "--wait", "0s")
    ann, successor = api("ann"), str(run.row.latest_id)
    assert ann.get(f"/runs/{run.id}").json()["status"] == "succeeded"
    followed = ann.get(f"/runs/{run.id}", wait=0.01).json()
    assert (followed["id"], followed["status"]) == (successor, "waiting")
    assert data("runs", "cancel", run.id)["status"] == "cancelled"
    assert ann.post(f"/runs/{run.id}/cancel").json() == data("runs", "show", successor)


def test_a_run_that_starts_over_during_the_wait_is_followed_too(flows, api, monkeypatch):
    run = flows.start(
        as_flow(lambda n=0: n if n == 2 else [bide.receive("go"), bide.start_over({"n": n + 1})])
    )
    monkeypatch.setattr(pubsub, "wait_until", lambda done, *_: done() or flows.signal("go"))
    assert api("ann").get(f"/runs/{run.id}", wait=60).json()["result"] == 2


def test_a_database_that_is_not_migrated_is_named(db):
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL search_path = nowhere")
    with pytest.raises(CommandError, match="Run `bide migrate`"), transaction.atomic():
        text("runs", "list")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["runs", "start", "f", "{order: 1}"], "input: it is not JSON"),
        (["runs", "start", "f", "[1]"], "input"),
        (["runs", "start", "f", "[" * 100_000], "nested"),
        (["runs", "start", "f", "--wait", "soon"], "wait: write a duration"),
        (["runs", "start", "g"], "flow"),
        (["runs", "list", "--workspace", "nowhere"], "no workspace named"),
        (["runs", "list", "--limit", "0"], "limit"),
        (["runs", "list", "--cursor", "x"], "cursor"),
        (["runs", "list", "--key", "\udcff"], "key"),
        (["runs", "show", "absent"], "No run has the id or key"),
        (["runs", "signal", "bide:1"], "Bide's own"),
        (["tasks", "show", "7"], "its id is a UUID"),
        (["tasks", "approve", "7", "--as", "nobody"], "no user named"),
    ],
)
def test_a_refusal_names_its_cause_in_json_too(db, argv, message):
    as_flow(lambda: None)
    out = io.StringIO()
    with pytest.raises(CommandError, match=message):
        call_command(*argv, "--json", stdout=out)
    assert message in json.loads(out.getvalue())["detail"]
    assert not Run.objects.exists()


def test_users_text_cannot_steer_the_terminal(flows):
    run = flows.start(as_flow(lambda: bide.ask("\x1b[2Jpay\x9b me", to="group:finance")))
    for printed in (text("runs", "show", run.id), text("tasks", "list"), text("tasks", "show", run.task.id)):
        assert r"\x1b[2Jpay\x9b me" in printed


def test_a_task_is_answered_only_as_someone_who_may(flows):
    person("fin", groups=["finance"]), person("ann")
    run = flows.start(as_flow(lambda: bide.ask("Refund?", to="group:finance", form=Refund).values.amount))
    (task,) = data("tasks", "list", "--run", run.id)["items"]
    assert "amount" in data("tasks", "show", task["id"])["form"]["properties"]
    with pytest.raises(CommandError, match="you cannot answer it"):
        text("tasks", "approve", task["id"], "--as", "ann", "--values", '{"amount": 5}')
    with pytest.raises(CommandError, match="amount"):
        text("tasks", "approve", task["id"], "--as", "fin")
    answered = data("tasks", "approve", task["id"], "--as", "fin", "--values", '{"amount": 5}')
    assert answered["history"][-1]["detail"] == "through the command line"
    with pytest.raises(CommandError, match="approved by fin"):
        text("tasks", "reject", task["id"], "--as", "fin")
    flows.settle()
    assert run.result == 5
    assert "approved" in text("tasks", "list", "--filter", "done")
