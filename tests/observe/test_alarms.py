"""The dashboard is all clear only when nothing is failing or stuck."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

import bide
from engagement.models import Message, Retention, Send
from engagement.outbox.lifecycle import end
from engagement.retention.pruner import start_prune
from recovery.auth.feature_gates import Gate
from recovery.control.concurrency import control_flow
from recovery.control.schedules.lifecycle import save_schedule
from recovery.deadlines import queues
from recovery.models import Call, Deadline, Membership, Run, Workspace
from recovery.runners.cleanup import NOT_CLEANED
from recovery.runners.models import Launch
from recovery.runs.definitions import FLOWS
from recovery.transfers.models import Publication, Transfer
from sync.models import Episode
from tests.observe.helpers import RUNS, define_outcomes, listed, words
from tests.support.api import person


@pytest.fixture(autouse=True)
def served(monkeypatch):
    monkeypatch.setattr(queues, "workers", lambda: [queues.Worker(None, ["io", "runs", "timers"], None)])


@pytest.fixture
def alarms(root):
    """Each alarm's words, and the ids of the rows behind its link."""

    def read(**query):
        response, found = root.get("/admin/", query), {}
        for alarm in response.context["attention"]:
            assert root.get(alarm.url).status_code == 200
            found[alarm.label] = [row.pk for row in listed(root, alarm.url)] if alarm.count else []
            assert len(found[alarm.label]) == alarm.count
        assert ("all clear" in words(response)) == (not found)
        return found

    return read


def test_a_failure_counts_from_when_it_happened(alarms, flows, root):
    @bide.flow
    def slow() -> None:
        bide.sleep("2d")
        raise ValueError

    run, message = flows.start(slow), Message.objects.create(stored="{}")
    flows.advance("2d")
    end(message, "failed", "Refused.")
    failed = {
        "failed run in the last 24 hours": [run.id],
        "failed message in the last 24 hours": [message.id],
    }
    assert alarms() == failed
    assert "Only failed runs in the last 24 hours." in words(root.get(RUNS, {"alarm": "failed"}))
    flows.advance("25h")
    assert alarms() == {}
    assert alarms(period="7d")["failed run in the last 7 days"] == [run.id]


def test_a_paused_flow_counts_while_it_holds_runs(alarms, flows):
    outcome = define_outcomes()
    Workspace.objects.create(name="emea")
    control_flow("default", "outcome", paused=True)
    flows.start(outcome, workspace="emea")
    assert alarms() == {}
    run = flows.start(outcome)
    assert alarms() == {"run held by a paused flow or a limit of 0": [run.id]}
    control_flow("default", "outcome", paused=False)
    flows.settle()
    assert alarms() == {}


def test_a_task_that_nobody_can_answer(alarms, flows):
    flows.start(define_outcomes(), {"status": "waiting"})
    assert list(alarms()) == ["task that too few people can answer"]
    person("ann").groups.get_or_create(name="finance")
    assert alarms() == {}


def test_a_question_with_no_task(alarms, flows):
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    run = flows.start(define_outcomes(), {"status": "waiting"})
    assert alarms() == {"run that asked while tasks were switched off": [run.id]}


def test_a_step_counts_while_it_is_retried(alarms, flows):
    errors = [OSError()]

    @bide.step(retries=2, backoff="1h")
    def fetch() -> None:
        if errors:
            raise errors.pop()

    @bide.flow
    def fetching() -> None:
        fetch()
        bide.sleep("9d")

    run = flows.start(fetching)
    assert alarms() == {"run retrying a step or an effect": [run.id]}
    flows.advance("3h")
    assert alarms() == {}


def test_a_run_whose_flow_is_gone(alarms, flows):
    run = bide.start(define_outcomes())
    Run.objects.update(flow="removed")
    flows.settle()
    assert alarms() == {"run that the deployed code cannot continue": [run.id]}


def test_a_rejected_signal_counts_until_its_run_ends(alarms, flows):
    @bide.flow
    def paid() -> int:
        return bide.receive("payment", returns=int)

    flows.start(paid)
    bide.signal("payment", "much", idempotency_key="first")
    flows.settle()
    assert list(alarms()) == ["signal to an unfinished run rejected in the last 24 hours"]
    bide.signal("payment", 7, idempotency_key="second")
    flows.settle()
    assert alarms() == {}


def test_schedules_that_start_nothing(alarms, flows):
    bide.flow(name="nightly")(lambda: bide.sleep("9d"))
    hourly = save_schedule("default", "hourly", flow="nightly", every=timedelta(hours=1))
    flows.advance("61m")
    assert alarms() == {}
    flows.advance("1h")
    gone = save_schedule("default", "gone", flow="removed", every=timedelta(days=1))
    save_schedule("default", "paused", flow="removed", every=timedelta(days=1), paused=True)
    assert alarms() == {
        "schedule whose flow is not loaded": [gone.id],
        "schedule that skipped or missed its last time": [hourly.id],
    }


def test_messages_that_have_not_arrived(alarms):
    def message(**fields):
        return Message.objects.create(stored="{}", due_at=timezone.now() + timedelta(hours=1), **fields).id

    message(), message(state="sent", attempts=3), message(state="unknown", reviewed_at=timezone.now())
    Send.objects.create(status="held", reason="cooldown")
    assert alarms() == {}
    ids = (
        message(state="unknown"),
        message(attempts=4),
        Send.objects.create(status="held", reason="template").id,
    )
    assert list(alarms().values()) == [[id] for id in ids]


def test_launches_and_transfers(alarms, flows):
    run, now = flows.start(bide.flow(name="naps")(lambda: bide.sleep("1d"))), timezone.now()
    user = User.objects.get()

    def launch(**fields):
        return Launch.objects.create(run_id=run.id, wait=Call.objects.get(), argv=["true"], **fields).id

    def transfer(state, phase, attempts=0, **fields):
        sent = Publication.objects.create(name="a", size=1, recipient=user, state=state, **fields)
        return Transfer.objects.create(publication=sent, recipient=user, phase=phase, attempts=attempts).pk

    launch(state="exited", finished_at=now), launch(state="failed", finished_at=now - timedelta(days=2))
    transfer("cancelled", "declined", finished_at=now), transfer("pending", "consent_pending")
    assert alarms() == {}
    expected = {
        "launch that failed or timed out in the last 24 hours": [launch(state="timed_out", finished_at=now)],
        "launch failing and being retried": [launch(attempts=2)],
        "launch that could not be cleaned up": [launch(state="exited", stop_reason=NOT_CLEANED)],
        "failed file transfer in the last 24 hours": [transfer("cancelled", "failed", finished_at=now)],
        "file transfer failing and being retried": [transfer("streaming", "upload_pending", attempts=1)],
    }
    assert alarms() == expected


def test_a_prune_that_is_overdue_or_has_failed(alarms, flows):
    Send.objects.create(status="sent", created_at=timezone.now() - timedelta(days=200))
    assert list(alarms()) == ["The nightly prune is overdue: check that Celery beat is running"]
    start_prune()
    flows.settle()
    assert alarms() == {}
    results = Retention.current().results
    Retention.objects.update(results={name: one | {"error": "OSError"} for name, one in results.items()})
    assert list(alarms()) == ["The last prune failed"]


def test_a_failing_provider_and_a_queue_that_is_behind(alarms, flows):
    Episode.objects.create()
    soon = timezone.now() + timedelta(seconds=2)
    Deadline.objects.create(kind="old", key="k", due_at=soon - timedelta(hours=1, seconds=2), look_at=soon)
    assert list(alarms()) == [
        "The timers queue is 1 h behind",
        "The embedding provider is failing, or has not yet recovered",
    ]


@pytest.mark.parametrize("elsewhere", ["viewer", "admin"])
def test_nobody_is_told_all_clear_about_what_they_may_not_see(client, db, elsewhere):
    vi = person("vi", "viewer")
    User.objects.update(is_staff=True)
    Membership.objects.create(user=vi, workspace=Workspace.objects.create(name="emea"), role=elsewhere)
    Message.objects.create(stored="{}", attempts=4)
    client.force_login(vi)
    text = words(client.get("/admin/"))
    assert "all clear" not in text
    assert "being retried" not in text
    assert "Not checked where your role does not show them: schedules, outbox, send log" in text


DEADLOCKED = "runs deadlocked over a limit's slots"


def test_a_flow_that_waits_for_its_own_slot(alarms, flows):
    @bide.flow(limit=bide.Limit(concurrency=2, keep=True))
    def nested(depth: int) -> None:
        bide.child(nested, {"depth": depth - 1}) if depth else bide.receive("go")

    flows.start(nested, {"depth": 0})
    top = flows.start(nested, {"depth": 2})
    assert "It waits for this run in turn" in top.reason
    assert alarms() == {}  # the other holder can still give its slot up
    flows.signal("go")
    assert alarms() == {"run deadlocked over a limit's slots": [Run.objects.get(status="queued").id]}
    bide.cancel(top.id)
    flows.settle()
    assert alarms() == {}


def test_a_deadlock_over_two_limits(alarms, flows):
    def calling(name, other):
        @bide.flow(name=name, limit=bide.Limit(concurrency=1, keep=True))
        def body() -> None:
            bide.receive(name)
            bide.child(FLOWS[other], {})

        return body

    for flow in (calling("a", "b"), calling("b", "a")):
        flows.start(flow)
    flows.signal("a")
    assert alarms() == {}
    flows.signal("b")
    assert list(alarms()) == [DEADLOCKED]


def test_a_parked_run_whose_flow_is_not_loaded(alarms, flows):
    run = flows.start(bide.flow(name="naps")(lambda: bide.sleep("1d")))
    flows.start(bide.flow(name="over")(lambda: None))
    del FLOWS["over"]
    assert alarms() == {}
    del FLOWS["naps"]
    assert alarms() == {"waiting run whose flow the web process has not loaded": [run.id]}
