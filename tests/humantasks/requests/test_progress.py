import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

import bide
from humantasks.models import Request, Task
from humantasks.requests.lifecycle import run_key
from recovery.control.erasure import erase_run
from recovery.models import Deadline, Membership, Run
from recovery.runs.start import start_run
from tests.humantasks.requests.helpers import Requester, words
from tests.support.api import Api, person


def requested(ana, flows, body, **options):
    bide.flow(name="claim", requesters="group:staff", **options)(body)
    run = ana.send("claim")
    flows.settle()
    return run


def open_task():
    return Task.objects.get(status="open")


def state(ana):
    return Api(ana.user).get("/requests").json()["items"][0]["state"]


def subjects(smtp):
    return [mail["Subject"] for mail in smtp.to("ana@example.com") if "your request" in mail["Subject"]]


def test_it_is_followed_through_a_child_and_back_to_the_requester(ana, flows):
    person("max")
    User.objects.filter(username="max").update(first_name="Max", last_name="Roth")

    @bide.flow
    def review():
        bide.ask("Check it", ["user:max", "group:finance"], outcomes=["approved", "send_back"])
        bide.ask("Correct it", bide.requester())

    run = requested(ana, flows, lambda: bide.child(review), visible_to="group:board")
    assert "With Max Roth, finance since" in ana.reads()
    flows.answer(open_task(), "send_back", by="max", comment="No <b>receipt</b>")
    assert "With you since" in ana.reads()
    assert f'href="/inbox/{open_task().id}/"' in ana.client.get("/inbox/requests/").content.decode()
    assert "“Send back” by" in ana.reads(run) and "No <b>receipt</b>" in ana.reads(run)


def test_nobody_else_sees_or_withdraws_it(ana, flows, expense):
    run, bob = ana.send("expense"), Requester("bob", role="admin")
    assert "Expense claim" not in bob.reads() and Api(bob.user).get("/requests").json()["items"] == []
    assert bob.client.get(f"/inbox/requests/{run.id}/").status_code == bob.withdraw(run).status_code == 404
    assert run.status == "queued"


def test_the_list_is_paged_and_makes_no_query_for_each_row(ana, flows, monkeypatch):
    @bide.flow(requesters="group:staff")
    def claim(boss: str):
        bide.ask("Pay?", f"user:{boss}")

    def queries(bosses):
        for boss in bosses:
            ana.send("claim", {"boss": boss})
        flows.settle()
        with CaptureQueriesContext(connection) as made:
            assert f"With {bosses[-1]}" in ana.reads()
        return len(made)

    monkeypatch.setattr("humantasks.requests.pages.PAGE_SIZE", 4)
    assert queries(["first"]) == queries(["b", "c", "d", "e"])
    assert "first" not in ana.reads() and "first" in words(ana.client.get("/inbox/requests/?page=9"))
    page = Api(ana.user).get("/requests", limit=4).json()
    (last,) = Api(ana.user).get("/requests", cursor=page["next"]).json()["items"]
    assert last["open_tasks"][0]["to"] == ["user:first"]


@pytest.mark.parametrize(
    ("outcome", "result", "expected", "sentence"),
    [
        ("approved", None, "approved", "Your request was approved."),
        ("rejected", {"paid": 0}, "rejected", "Your request was rejected."),
        ("approved", "Over budget", "finished", "Over budget"),
        ("approved", False, "finished", "Your request is finished."),
        ("send_back", None, "finished", "Your request ended with “Send back”."),
        (None, None, "expired", "nobody decided in time"),
    ],
)
def test_an_ending_is_shown_and_mailed_once(ana, flows, smtp, outcome, result, expected, sentence):
    def body():
        bide.ask("Pay?", "group:finance", outcomes=["approved", "rejected", "send_back"], timeout="1d")
        return result

    run = requested(ana, flows, body)
    assert not subjects(smtp)
    if outcome:
        flows.answer(run.task, outcome)
    flows.advance("2d")
    (mail,) = smtp.to("ana@example.com")
    assert state(ana) == expected
    for text in (ana.reads(), ana.reads(run), mail.get_body(["plain"]).get_content()):
        assert sentence in text


def test_a_later_approval_beside_a_rejection_does_not_read_as_approved(ana, flows):
    def body():
        bide.gather(lambda: bide.ask("Legal", "group:legal"), lambda: bide.ask("Money", "group:finance"))

    first, second = requested(ana, flows, body).tasks
    flows.reject(first)
    flows.approve(second)
    assert state(ana) == "rejected"


def test_acknowledging_a_rejection_does_not_read_as_approved(ana, flows):
    def body():
        bide.ask("Pay?", "group:finance")
        bide.ask("Take note", bide.requester())

    run = requested(ana, flows, body)
    flows.reject(run.task)
    ana.client.post(f"/inbox/{run.task.id}/", {"outcome": "approved"})
    flows.settle()
    assert state(ana) == "rejected"


@pytest.mark.parametrize("first", ["approved", "rejected"])
def test_a_follow_up_that_goes_the_other_way_is_not_the_ending(ana, flows, first):
    pay = bide.effect(name="pay")(lambda: None)

    def body():
        if bide.ask("Pay?", "group:finance"):
            pay()
        bide.ask("File it", "group:office", timeout="1d")

    run = requested(ana, flows, body)
    flows.answer(run.task, first)
    flows.advance("2d") if first == "approved" else flows.approve(run.task)
    assert (state(ana), "Your request is finished." in ana.reads()) == ("finished", True)


def test_starting_over_is_not_an_ending(ana, flows, smtp):
    def body(again: bool = False):
        if not again:
            bide.start_over({"again": True})
        bide.ask("Pay?", "group:finance")

    requested(ana, flows, body)
    assert "With finance" in ana.reads() and not subjects(smtp)
    flows.approve(open_task())
    assert subjects(smtp) == ["Approved: your request “Claim”"]


def test_a_failure_is_told_plainly_and_a_retry_is_followed(ana, flows, smtp):
    faults = [KeyError("ledger-17")] * 2

    @bide.step(retries=0)
    def book():
        if faults:
            raise faults.pop()

    run = requested(ana, flows, lambda: book())
    assert "technical problem" in ana.reads(run) and "ledger-17" not in ana.reads(run)
    flows.retry(run)
    flows.retry(run)
    assert subjects(smtp) == ["Failed: your request “Claim”", "Finished: your request “Claim”"]


@pytest.mark.parametrize("in_child", [False, True])
def test_a_blocked_run_is_held_up_and_has_not_ended(ana, flows, smtp, in_child):
    @bide.effect
    def pay():
        raise TimeoutError("bank-9")

    payment = bide.flow(name="payment")(lambda: pay())
    run = requested(ana, flows, lambda: bide.child(payment) if in_child else pay())
    assert state(ana) == "held_up" and "bank-9" not in ana.reads(run) and not subjects(smtp)


def test_another_run_with_such_a_key_tells_nobody_and_an_ordinary_one_arms_nothing(ana, flows, expense, smtp):
    run = ana.send("expense")
    flows.settle()
    bob = Api.of("bob")
    assert bob.post("/human-tasks", {"title": "?", "to": "user:x", "key": run.row.key}).status_code == 409
    other = bob.post("/human-tasks", {"title": "?", "to": "user:x", "key": f"{run_key(run.id)}0"}).json()
    ordinary = flows.start(expense, key="request:1")
    bide.cancel(ordinary.id)
    assert not Deadline.objects.filter(kind="request.ended").exists()
    bide.cancel(other["run_id"])
    flows.settle()
    assert not subjects(smtp) and not Deadline.objects.filter(kind="request.ended").exists()


def test_withdrawing_is_confirmed_and_cancels_the_run(ana, flows, expense):
    run = ana.send("expense")
    flows.settle()
    asked = words(ana.client.get(f"/inbox/requests/{run.id}/withdraw/"))
    assert "Withdraw “Expense claim”?" in asked and "payment" not in asked and run.status == "waiting"
    for _ in range(2):
        text = words(ana.withdraw(run))
        assert "You withdrew this request." in text and "not withdrawn" not in text
    assert run.status == "cancelled" and not run.tasks


def test_one_that_has_just_ended_is_not_withdrawn(ana, flows, expense):
    run = ana.send("expense")
    flows.settle()
    flows.approve(run.task)
    text = words(ana.withdraw(run))
    assert "so it was not withdrawn" in text and "Your request was approved." in text


def test_somebody_who_is_now_an_auditor_cannot_withdraw(ana, flows, expense):
    run = ana.send("expense")
    Membership.objects.update(role="auditor")
    assert "Only a member" in words(ana.withdraw(run)) and run.status == "queued"


@pytest.mark.parametrize("cause", ["effect", "approval"])
def test_withdrawing_after_a_payment_may_have_begun_warns_first(ana, flows, cause):
    @bide.effect
    def pay(): ...

    @bide.flow
    def payment():
        pay() if cause == "effect" else bide.ask("Pay?", "group:finance")
        bide.sleep("1d")

    run = requested(ana, flows, lambda: bide.child(payment))
    if cause == "approval":
        flows.approve(open_task())
    warned = ana.withdraw(run)
    assert warned.status_code == 409 and "such as a payment" in words(warned) and run.status == "waiting"
    assert "may already have been carried out" in words(ana.withdraw(run, warned="yes"))
    assert run.status == "cancelled"


@pytest.mark.parametrize("how", ["erased", "pruned"])
def test_a_request_goes_with_its_run(ana, flows, smtp, how):
    from engagement.models import Retention
    from engagement.retention.tables import RUNS

    run = requested(ana, flows, lambda: "Paid")
    if how == "erased":
        erase_run(run.id, by="root")
    else:
        flows.jump("2d")
        RUNS.remove(list(RUNS.expired(Retention(finished_runs_retain_days=1)).values_list("pk", flat=True)))
    assert not Request.objects.exists() and "Paid" not in ana.reads()


def test_the_requester_is_the_same_on_replay_after_a_rename(ana, flows):
    async def body():
        first = await bide.requester.aio()
        await bide.ask.aio("Correct it", first)
        return [first, await bide.requester.aio()]

    run = requested(ana, flows, body)
    User.objects.filter(username="ana").update(username="anna")
    flows.approve(run.task)
    assert run.result == ["user:ana", "user:anna"] and not run.warnings


def test_the_requester_of_a_run_that_nobody_started_is_an_error(flows):
    start_run(bide.flow(name="nightly")(lambda: bide.requester()), {}, workspace="default")
    flows.settle()
    assert "no user started this run" in Run.objects.get(status="failed").stop_reason
