"""`outcomes=` and `attachments=`, over the API, the command line and Slack."""

import io
import json
from datetime import date, timedelta
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone
from pydantic import BaseModel

import bide
from recovery.models import FileUse
from recovery.runs.definitions import FLOWS
from tests.humantasks.helpers import YES, route
from tests.humantasks.test_notices import ann, buttons, click  # noqa: F401
from tests.support.api import Api, person
from tests.support.flows import as_flow


class Booking(BaseModel):
    amount: Decimal


class Reason(BaseModel):
    reason: str


class Receipt(BaseModel):
    scan: bide.File


OUTCOMES = {"approved": Booking, "send_back": Reason, "rejected": None, "not_mine": None}
BACK = {"outcome": "send_back", "values": {"reason": "No order number"}}


@pytest.fixture
def bob(db):
    return Api(person("bob", groups=["finance"]))


def deploy(body):
    FLOWS.pop("f", None)
    return as_flow(body)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ({"outcome": "approved", "values": {"amount": "9.90"}}, Booking(amount="9.90")),
        (BACK, Reason(reason="No order number")),
        ({"outcome": "rejected"}, {}),
        ({"outcome": "not_mine"}, {}),
    ],
)
def test_each_outcome_has_its_own_form_and_only_an_approval_is_true(asking, flows, bob, body, values):
    run = asking(outcomes=OUTCOMES)
    listed = bob.get(route(task := run.task)).json()["outcomes"]
    assert [(one["label"], bool(one["form"])) for one in listed] == [
        ("Approve", True),
        ("Send back", True),
        ("Reject", False),
        ("Not mine", False),
    ]
    replies = [bob.post(route(task, "complete"), body) for _ in range(2)]
    flows.settle()
    [answer] = asking.answers
    assert [(one.status_code, one.json()["outcome"]) for one in replies] == [(200, body["outcome"])] * 2
    assert (answer.outcome, answer.values, bool(answer)) == (
        body["outcome"],
        values,
        "amount" in dict(values),
    )


@pytest.mark.parametrize(
    "body",
    [
        {"outcome": "send_back"},
        {"outcome": "send_back", "values": {"amount": 1}},
        {"outcome": "rejected", "values": {"reason": "It would be dropped"}},
        {"outcome": "expired"},
        {"outcome": "maybe"},
    ],
)
def test_an_answer_that_fits_no_outcome_leaves_the_task_open(asking, bob, body):
    run = asking(outcomes=OUTCOMES)
    assert (bob.post(route(run.task, "complete"), body).status_code, run.task.is_open) == (422, True)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"outcomes": {}}, "outcomes"),
        ({"outcomes": "approved"}, "outcomes"),
        ({"outcomes": ["Send back"]}, "outcomes"),
        ({"outcomes": ["approve", "reject"]}, "outcomes"),
        ({"outcomes": ["expired"]}, "outcomes"),
        ({"outcomes": {"send_back": str}}, "outcomes.send_back"),
        ({"outcomes": ["approved"], "form": Booking}, "form"),
        ({"outcomes": ["done"], "quorum": 2}, "quorum"),
        ({"outcomes": ["done"], "default": "rejected", "timeout": 1}, "default"),
        ({"outcomes": OUTCOMES, "default": "send_back", "timeout": 1}, "default"),
        ({"attachments": ["invoice.pdf"]}, "attachments"),
        ({"attachments": [bide.File("bide-file-" + "0" * 32, "a.pdf", 1, "0")]}, "attachments"),
    ],
)
def test_bad_terms_are_refused(asking, options, field):
    run = asking(**options)
    assert (run.status, f"Invalid: {field}" in run.reason) == ("failed", True), run.reason


def test_in_a_quorum_any_other_outcome_decides_at_once(asking, flows):
    run = asking(outcomes=OUTCOMES, quorum=3)
    flows.approve(task := run.task, by="ann", values={"amount": 1})
    flows.answer(task, "send_back", by="bob", values={"reason": "Why?"})
    [answer] = asking.answers
    assert (run.result, [vote.values for vote in answer.votes]) == (
        "send_back",
        [Booking(amount=1), Reason(reason="Why?")],
    )
    assert str(task.events.last()) == "bob answered send_back"


def test_any_outcome_can_be_the_default(asking, flows):
    run = asking(outcomes=OUTCOMES, default="not_mine", timeout="1h")
    flows.advance("2h")
    assert (run.result, asking.answers[0].timed_out) == ("not_mine", True)
    assert "It counts as “Not mine”" in run.row.tasks.get().ending


@pytest.mark.parametrize(
    ("outcomes", "status"), [([*OUTCOMES, "later"], "succeeded"), (["approved"], "blocked")]
)
def test_a_deploy_may_add_an_outcome_but_not_drop_the_one_that_was_given(flows, outcomes, status, recwarn):
    def asking_with(names):
        return deploy(lambda: bide.ask("Pay?", "group:finance", outcomes=names).outcome)

    run = flows.start(asking_with(list(OUTCOMES)))
    asking_with(outcomes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recovery.runs.replay.Replay.drift", lambda self, record: "")  # the code has changed
        flows.answer(run.task, "not_mine")
        flows.advance("1h")
    assert run.status == status, run.reason


def test_the_command_line_gives_any_outcome(asking, flows, bob):
    run, out = asking(outcomes=OUTCOMES), io.StringIO()
    call_command("tasks", "show", id := str(run.task.id), stdout=out)
    assert "approved, send_back, rejected, not_mine" in out.getvalue()
    with pytest.raises(CommandError, match="choose one of approved, send_back"):
        call_command("tasks", "answer", id, "later", "--as", "bob")
    values = json.dumps(BACK["values"])
    call_command("tasks", "answer", id, "Send back", "--as", "bob", "--values", values, stdout=out)
    flows.settle()
    assert run.result == "send_back"


def test_slack_decides_what_needs_no_form_and_links_to_the_rest(asking, flows, ann, slack):  # noqa: F811
    run = asking(outcomes=OUTCOMES)
    [offered] = map(buttons, slack.messages.values())
    assert list(offered) == ["open:approved", "open:send_back", "rejected", "not_mine", "open"]
    assert offered["open:send_back"]["url"] == f"{run.task.url}?outcome=send_back"
    click(offered["open:approved"])
    click(offered["rejected"] | {"action_id": "approved"})
    assert run.task.is_open
    click(offered["not_mine"])
    flows.advance("1m")
    assert run.result == "not_mine"


def test_a_task_asked_over_http_takes_outcomes_and_files(flows, bob):
    file = vars(bide.File.save("invoice.pdf", b"%PDF"))
    body = {"title": "Pay?", "to": "user:bob", "outcomes": {"approved": None, "later": None}}
    task = bob.post("/human-tasks", body | {"attachments": [file]}).json()
    flows.settle()
    bob.post(f"/human-tasks/{task['id']}/complete", {"outcome": "later"})
    flows.settle()
    result = bob.get(f"/runs/{task['run_id']}").json()["result"]
    assert (result["outcome"], result["extra"]) == ("later", {"attachments": [file["sha256"]]})


def test_only_a_tasks_readers_fetch_its_files(asking, flows, bob):
    invoice, other = bide.File.save("invoice.pdf", b"%PDF"), bide.File.save("salaries.csv", b"1")
    run, eve = asking(attachments=[invoice]), Api(person("eve"))
    flows.advance("2d")
    [shown] = bob.get(route(run.task)).json()["attachments"]
    path = shown["url"].partition("/api/v1")[2]
    assert (shown["name"], b"".join(bob.get(path).streaming_content)) == ("invoice.pdf", b"%PDF")
    refused = [eve.get(path), eve.get(f"/files/{invoice.id}"), bob.get(path.replace(invoice.id, other.id))]
    assert [one.status_code for one in refused] == [404] * 3


def test_a_task_with_a_file_is_not_decided_unseen(asking, bob):
    run = asking(attachments=[bide.File.save("invoice.pdf", b"%PDF")])
    [item] = bob.post("/human-tasks/complete", {"ids": [str(run.task.id)], **YES}).json()["items"]
    assert (item["status"], run.task.is_open) == (422, True)


def test_an_approval_does_not_count_for_another_file(flows):
    files = [bide.File.save("invoice.pdf", text) for text in (b"100 EUR", b"900 EUR")]
    run = flows.start(as_flow(lambda: bide.ask("Pay?", "group:finance", attachments=files[:1]).attachments))
    files.reverse()
    flows.approve(run.task)
    flows.advance("1h")
    assert (run.status, "attachments" in run.reason) == ("blocked", True)


def test_a_file_in_an_answer_must_be_real_and_is_kept_while_a_quorum_waits(asking, flows, bob):
    run, scan = asking(form=Receipt, quorum=2), vars(bide.File.save("scan.png", b"scan"))
    complete = route(run.task, "complete")
    assert bob.post(complete, YES | {"values": {"scan": scan | {"sha256": "0" * 64}}}).status_code == 422
    assert bob.post(complete, YES | {"values": {"scan": scan}}).status_code == 200
    flows.advance("2d")
    assert (FileUse.objects.get().holder, bob.get(route(run.task, f"files/{scan['id']}")).status_code) == (
        run.id,
        200,
    )


@pytest.mark.parametrize("spell", [lambda day: day, date.isoformat])
def test_a_due_date_ends_with_its_day(asking, spell):
    day = timezone.localdate() + timedelta(days=3)
    assert asking(due=spell(day)).task.due_at.isoformat() == f"{day}T23:59:59+00:00"
    in_tokyo = asking(due=spell(day), business_hours="Asia/Tokyo").task.due_at
    assert in_tokyo.isoformat() == f"{day}T14:59:59+00:00"
