"""What a button or command says is what happens."""

import io
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

import bide
from recovery.admin.actions import evidence_table
from recovery.admin.pages import page_url
from recovery.claims.recovery_actions import add_evidence
from recovery.control.schedules.lifecycle import save_schedule
from recovery.models import Evidence
from recovery.runs.definitions import FLOWS
from tests.observe.helpers import words
from tests.support.flows import as_flow
from tests.support.forms import Page


def said(*arguments):
    call_command(*arguments, stdout=(out := io.StringIO()))
    return out.getvalue().strip()


def test_pause_and_resume_name_what_they_changed(db):
    assert said("pause", "--queue", "timers") == "Paused timers."
    assert said("pause", "--queue", "timers", "--queue", "io") == "Paused io. Already paused: timers."
    both = said("resume", "--queue", "io", "--queue", "runs")
    assert both == "Resumed io. Not paused: runs. Still paused: timers."
    assert said("resume") == "Resumed timers."
    assert said("resume") == "No queue was paused, so nothing was changed."


@pytest.mark.parametrize("in_step", [True, False])
def test_retry_promises_what_it_then_does(root, flows, in_step):
    def divide():
        return 1 / 0

    work = bide.step(divide) if in_step else divide
    run = flows.start(as_flow(lambda: work()))
    flows.advance("1d")
    page = Page(root, page_url(run.row).replace("change", "do/retry"))
    assert ("fresh budget" in page.response.text) == in_step
    assert ("To be tried again" in words(page.submit())) == in_step


def test_a_retry_while_the_flow_is_missing_says_so(root, flows):
    run = flows.start(as_flow(lambda: bide.receive("go")))
    del FLOWS["f"]
    flows.signal("go")
    flows.advance("1d")
    page = Page(root, page_url(run.row.actions.get()).replace("change", "do/resolve"))
    assert "it will block unless a worker has it" in words(page.submit(resolution="retry"))


def test_evidence_has_bides_times_in_the_readers_zone_and_users_as_they_are(db):
    at = datetime(2026, 3, 1, 20, 30, 22, 143922, UTC)
    facts = {"last_heartbeat": at, "lease_expires_at": None, "result": {"now": at}, "error": at}
    add_evidence("x", "attempt", facts, workspace="default")
    with timezone.override("Asia/Tokyo"):
        ((_, _, details),) = evidence_table(Evidence.objects.all(), "").rows
    assert "last_heartbeat: 2026-03-02 05:30:22 JST" in details
    assert details.count(str(at)) == 2


def test_retry_counts_the_calls_that_it_does_not_name(root, flows):
    divide = bide.step(name="divide")(lambda item: item / 0)
    run = flows.start(as_flow(lambda: bide.map(divide, range(8))))
    page = Page(root, page_url(run.row).replace("change", "do/retry"))
    assert "and 3 more, and no other call is repeated" in page.response.text


def test_check_flows_says_that_a_name_matches_nothing(flows):
    as_flow(lambda: None)
    assert "no flow named 'g'" in said("check-flows", "--flow", "g")
    assert "warning" not in said("check-flows", "--flow", "f")


@pytest.mark.parametrize("seconds", [1.5, 100, 3_000_000_000])
def test_pausing_a_schedule_keeps_its_interval(root, flows, seconds):
    as_flow(lambda: None)
    schedule = save_schedule("default", "often", flow="f", every=timedelta(seconds=seconds))
    Page(root, page_url(schedule)).submit(paused="on")
    schedule.refresh_from_db()
    assert (schedule.paused, schedule.every.total_seconds()) == (True, seconds)
