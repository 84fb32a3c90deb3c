"""The demo flows do what docs/examples.md says."""

import json
import re
import sys

import pytest
from django.core.management.sql import emit_post_migrate_signal

from config.demo import control
from recovery.admin.pages import page_url
from recovery.control.schedules.declarations import DECLARED
from recovery.control.schedules.lifecycle import save_declared
from recovery.models import Run, Schedule
from recovery.runs.definitions import FLOWS
from tests.support.api import person
from tests.support.cluster import ROOT

ROWS = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", (ROOT / "docs/examples.md").read_text(), re.M)
INPUTS = {flow: json.loads(input) for flow, input in ROWS}
# Taken out, or every test that saves the declared schedules would save these too.
SCHEDULES = {key: DECLARED.pop(key) for key, one in list(DECLARED.items()) if one.module == control.__name__}


@pytest.fixture
def demo(flows):
    """Starts one with the input that the page gives."""
    return lambda name: flows.start(name, INPUTS[name])


def test_the_page_lists_every_demo_with_an_input_that_fits():
    demos = {name for name in FLOWS if "config.demo" in FLOWS[name].function.__module__}
    assert {*INPUTS, "approve_invoice"} == demos  # that one starts from its form
    for name, input in INPUTS.items():
        assert FLOWS[name].encode_input(input)


def test_those_that_ask_open_a_task(demo):
    person("fin", groups=["finance", "managers"])
    assert [len(demo(name).tasks) for name in ("refund", "purchase", "goodwill")] == [1, 1, 1]


def test_a_purchase_is_ordered_only_for_the_amount_that_was_approved(demo, flows):
    def book(*amounts):
        shares = [{"cost_centre": "Marketing", "amount": amount} for amount in amounts]
        flows.approve(run.task, values={"shares": shares, "pay_by": "2040-03-01"})

    run = demo("purchase")
    flows.approve(run.task)
    for wrong in ("48000", "480"):
        book(wrong)
        assert run.task.title == "Book 12 desks for 4800 EUR"
        assert f"came to {wrong} EUR" in run.task.details
    book("4000", "800.00")
    flows.approve(run.task)
    assert run.result == "ordered 12 desks for 4800.00 EUR, to pay by 2040-03-01"
    assert flows.start("purchase", {"item": "a pin", "amount": "0.001"}).status == "failed"


def test_those_that_wait(demo, flows):
    payment, party, count = map(demo, ("await_payment", "party", "visitor_count"))
    flows.signal("paid:A-17", "a card")
    flows.signal("doorbell", "Ann")
    flows.signal("visit")
    flows.advance("5s")
    assert (payment.result, party.result) == ("paid with a card", "a sponge and a cheesecake for Ann")
    assert json.loads(Run.objects.get(id=count.row.latest_id).input) == {"visitors": 1}


def test_the_limit_and_the_compensation(demo, flows):
    demo("export_account")
    second = demo("export_account")
    assert "held back" in second.reason
    flows.advance("41s")
    assert second.result == "exported acme"

    flows.cancel(demo("book_trip"))
    undone = Run.objects.get(origin="compensation").calls.filter(kind="effect").order_by("id")
    assert [json.loads(call.result) for call in undone] == [
        "gave back a hotel in Lisbon",
        "gave back a flight to Lisbon",
    ]


def test_those_that_get_stuck_have_a_way_out(demo, flows, api):
    outage, lost = demo("outage"), demo("lost_reply")
    flows.advance("31s")
    assert (outage.status, lost.status) == ("failed", "blocked")
    api("ann", role="admin").post(f"/runs/{outage.id}/retry")
    flows.resolve(lost, "happened", "wired")
    assert (outage.result, lost.result) == ("1.08", "wired")


def test_the_schedule_runs_until_the_demo_is_dropped(flows, monkeypatch, client):
    DECLARED.update(SCHEDULES)
    save_declared()
    emit_post_migrate_signal(0, False, "default")
    client.force_login(person("ann", role="admin"))
    page = client.get(page_url(Schedule.objects.get())).text
    assert "config.demo.control" in page
    assert "1970" not in page
    listed = client.get("/admin/recovery/schedule/").text
    assert f"{Schedule.objects.get().next_at:%Y-%m-%d %H:%M:%S} UTC" in listed
    flows.advance("4 days")
    assert Run.objects.filter(flow="daily_report", status="succeeded").exists()
    monkeypatch.delitem(sys.modules, control.__name__)
    emit_post_migrate_signal(0, False, "default")
    assert not Schedule.objects.exists()


def test_those_with_parallel_and_long_steps(demo, flows):
    freight = demo("book_freight")
    flows.signal("confirm:A-17", "Ann")
    assert (freight.result, demo("second_card").result) == ("booked for 300 by Ann", "charged …4242")
    assert flows.start("word_count", {"pages": 3}).result == 903
    assert flows.start("long_copy", {"rows": 2}).row.heartbeats.get().progress == "2"


def test_those_with_state_a_stream_and_a_queue(demo, flows):
    story = demo("story")
    flows.signal("title", 7)
    assert (story.state(), story.stream("text")[-1]) == ({"stage": "waiting for a title"}, "tides")
    flows.signal("title", "Tides")
    assert story.result.startswith("Tides: Once") and demo("illustration").result == "a picture of the sea"
