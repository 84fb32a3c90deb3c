"""What a button or command says is what happens."""

import io
from datetime import UTC, datetime

import pytest
from django.core.management import call_command
from django.utils import timezone

import bide
from recovery.admin.actions import evidence_table
from recovery.admin.pages import page_url
from recovery.claims.recovery_actions import add_evidence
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
