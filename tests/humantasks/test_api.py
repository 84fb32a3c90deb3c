import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from standardwebhooks import Webhook

from engagement.endpoints import callbacks
from humantasks.models import Task
from recovery.auth.feature_gates import Gate
from recovery.base.invariants import INVARIANTS
from recovery.models import Call, Deadline, Run
from tests.humantasks.helpers import NO, YES, route
from tests.support.api import signed_in

FORM = {"type": "object", "properties": {"po": {"type": "string"}}, "required": ["po"]}
FILLED = YES | {"values": {"po": "PO-77"}, "comment": "within budget"}


@pytest.fixture
def ann(api):
    return api("ann", groups=["finance"])


def titles(client, **query):
    return [task["title"] for task in client.get("/human-tasks", **query).json()["items"]]


def test_the_list_filters_and_never_shows_what_was_typed(asking, flows, ann, api):
    late, done = asking("late", due="1h"), asking("done", form=FORM, details="the fine print")
    asking("theirs", "group:legal")
    task = done.task
    ann.post(route(task, "complete"), FILLED)
    flows.advance("2h")
    assert titles(ann, filter="open") == ["theirs", "late"]
    assert titles(ann, filter="mine") == titles(ann, filter="overdue") == titles(ann, run=late.id) == ["late"]
    assert titles(ann, filter="done") == titles(ann, search="DON") == ["done"]
    onlooker = api("eve", role="viewer")
    for response in (ann.get("/human-tasks"), onlooker.get(route(task))):
        assert "approved" in response.text
        assert not any(text in response.text for text in ("PO-77", "within budget", "fine print"))
    detail = ann.get(route(task)).json()
    assert (detail["values"], detail["ending"]) == ({"po": "PO-77"}, "This task was approved by ann.")


def test_another_workspace_finds_nothing(asking, api):
    task, stranger = asking().task, api("zed", role="admin", groups=["finance"], workspace="other")
    assert titles(stranger) == []
    assert stranger.get(route(task)).status_code == 404
    assert stranger.post(route(task, "complete"), YES).status_code == 404
    assert stranger.post(f"/waits/{task.wait_id}/resolve", YES).status_code == 404
    assert signed_in(stranger.user).get(f"/inbox/{task.id}/").status_code == 404


def test_a_list_takes_as_many_queries_for_twelve_tasks_as_for_one(asking, ann):
    browser = signed_in(ann.user)

    def queries():
        with CaptureQueriesContext(connection) as made:
            assert ann.get("/human-tasks").status_code == browser.get("/inbox/").status_code == 200
        return len(made)

    asking(to=["group:finance", "user:u", "x@example.com"])
    few = queries()
    for number in range(11):
        asking(to=["group:finance", f"user:u{number}", f"x{number}@example.com"], form=FORM)
    assert queries() == few


def test_each_task_of_a_bulk_decision_has_its_own_result(asking, ann):
    tasks = [asking().task, asking(form=FORM).task, asking(to="group:legal").task]
    result = ann.post("/human-tasks/complete", YES | {"ids": [*(str(task.id) for task in tasks), "nonsense"]})
    assert [item["status"] for item in result.json()["items"]] == [200, 422, 403, 404]
    assert Task.objects.filter(status="open").count() == 2


@pytest.mark.parametrize("worker_first", [True, False])
def test_a_task_asked_over_http_posts_its_signed_answer_back(flows, ann, api, receiver, worker_first):
    erp = api("erp")
    body = {
        "title": "Pay?",
        "to": "group:finance",
        "form": FORM,
        "timeout": "1d",
        "key": "k",
        "callback_url": receiver.url,
    }
    made = erp.post("/human-tasks", body)
    assert (made.status_code, made.json()["status"]) == (201, "open")
    again = erp.post("/human-tasks", body)
    assert (again.status_code, again.json()["id"]) == (200, made.json()["id"])
    assert erp.post("/human-tasks", body | {"title": "Pay twice?"}).status_code == 409
    if worker_first:
        flows.settle()
    task = Task.objects.get()
    assert ann.post(route(task, "complete"), FILLED).status_code == 200
    flows.advance("2d")
    [posted] = receiver.requests
    event = Webhook(callbacks("default").secret)
    flows._clock.move_to(int(posted.headers["webhook-timestamp"]))
    data = event.verify(posted.body, posted.headers)["data"]
    assert (data["id"], data["key"], data["outcome"], data["values"]) == (
        str(task.id),
        "k",
        "approved",
        {"po": "PO-77"},
    )
    assert erp.get(f"/runs/{task.run_id}").json()["result"]["by"] == "ann"
    assert erp.get(route(task), wait=30).json()["values"] == {"po": "PO-77"}


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_the_callback_also_tells_of_an_expiry_or_a_cancel(flows, ann, receiver, ending):
    made = ann.post(
        "/human-tasks", {"title": "Pay?", "to": "user:ann", "timeout": 60, "callback_url": receiver.url}
    )
    if ending == "cancelled":
        ann.post(f"/runs/{made.json()['run_id']}/cancel")
    flows.advance("2m")
    assert [request.json["type"] for request in receiver.requests] == [f"human_task.{ending}"]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"to": "nobody"}, "to"),
        ({"timeout": "soon"}, "timeout"),
        ({"callback_url": "ftp://x"}, "callback_url"),
        ({"form": {"type": "nonsense"}}, "form.type"),
        ({"form": {"properties": {"a": {"$ref": "other.json"}}}}, "form"),
        ({"form": {"$ref": "#"}}, "form"),
        ({"form": {"properties": {"a": {"$ref": "#/x"}}, "x": {"enum": 5}}}, "form.enum"),
        ({"form": FORM, "timeout": "1h", "default": "approved"}, "default"),
        ({"business_hours": {"time_zone": "UTC", "days": "weekdays"}}, "business_hours"),
        ({"remnid": "1h"}, "remnid"),
    ],
)
def test_a_bad_request_for_a_task_names_the_field_and_saves_nothing(ann, bad, field):
    refused = ann.post("/human-tasks", {"title": "Pay?", "to": "user:ann"} | bad)
    assert (refused.status_code, refused.json()["errors"][0]["field"]) == (422, field)
    assert not Run.objects.exists()


def test_with_projection_off_an_ask_parks_with_no_task_and_keeps_its_rules(
    asking, flows, ann, api, mailoutbox
):
    earlier = asking(remind="1h")
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    starter = api("starter", role="admin", groups=["finance"], email="s@example.com")
    run = asking(form=FORM, quorum=2, by=starter.user, self_approval=False)
    assert (run.status, Task.objects.count(), mailoutbox) == ("waiting", 1, [])
    assert ann.post("/human-tasks", {"title": "Pay?", "to": "user:ann"}).status_code == 409
    [wait] = ann.get(f"/runs/{run.id}").json()["waits"]
    path = f"/waits/{wait['id']}/resolve"
    assert [who.post(path, FILLED).status_code for who in (api("other"), starter)] == [403, 403]
    assert ann.post(path, YES).status_code == 422
    assert ann.post(path, FILLED).json()["resolved"] is False
    assert api("operator", role="admin").post(path, FILLED).json()["resolved"] is True
    assert ann.post(path, NO).json()["winner"]["by"] == "operator"
    assert ann.post(route(earlier.task, "complete"), NO).status_code == 200
    flows.settle()
    assert (run.result, earlier.result) == ("approved", "rejected")


def test_a_wait_token_also_completes_its_task(asking, ann):
    task = asking().task
    assert ann.post(f"/waits/{task.wait_id}/resolve", YES).status_code == 200
    assert Task.objects.get().answered_by == "ann"


@pytest.mark.parametrize(
    "damage",
    [
        lambda: Call.objects.update(state="withdrawn"),
        lambda: Task.objects.update(status="cancelled", closed_at="2030-01-01T00:00Z"),
        lambda: Deadline.objects.filter(kind="task.nudge").delete(),
    ],
)
def test_the_doctor_finds_a_task_that_has_parted_from_its_run(asking, damage):
    def breaches():
        return [one for one in INVARIANTS if (rows := one.rows()).model is Task and rows.exists()]

    asking(remind="1h", timeout="1d")
    assert breaches() == []
    damage()
    assert len(breaches()) == 1
