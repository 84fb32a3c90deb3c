"""Senders that race, stall and die."""

import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction

import bide
from bide.testing import Harness
from engagement.channels import NotSent, Sent
from engagement.models import Endpoint, Message, Reason, Send
from engagement.outbox import dispatch
from engagement.outbox.enqueue import queue
from engagement.outbox.operations import cancel_unsent, messages_about
from engagement.suppressions.store import suppress
from recovery.claims import recovery_actions
from recovery.models import Deadline, Evidence, RecoveryAction
from tests.engagement.helpers import breaches, counted, fresh
from tests.support.ledger import eventually
from tests.support.races import fire_at_once


@pytest.fixture
def committed(transactional_db):
    with Harness() as harness:
        yield harness


def claim(message):
    """Begin an attempt, as a worker that is then never heard from."""
    with transaction.atomic():
        return dispatch.SEND.handle(str(message.id)).args[0]


def test_two_senders_released_together_send_one_copy(committed, smtp, settings):
    settings.BIDE_SENDS_PER_RECIPIENT = 4  # so that only the claim stands between them
    for round in range(10):
        bide.notify("ann@example.com", f"Round {round}")
        fire_at_once("outbox.send", copies=3)
        assert len(smtp.raw) == round + 1


def test_racing_senders_leave_nobody_in_line(committed, smtp, settings):
    settings.BIDE_SENDS_PER_SERVER = 2
    for round in range(5):
        for number in range(8):
            bide.notify(f"to{number % 3}@example.com", f"{round} {number}")
        fire_at_once("outbox.send")
        assert not breaches()
        committed.settle()
    assert len({mail["Subject"] for mail in smtp.messages}) == len(smtp.raw) == 40


def test_a_message_that_kills_its_worker_is_failed_at_the_limit(flows, endpoint, settings, monkeypatch):
    settings.BIDE_SEND_ATTEMPTS = 3
    begun = []
    monkeypatch.setattr(dispatch, "_send_batch", begun.append)
    message = queue("webhook", "erp", "Poison")
    flows.advance("6h")
    assert (fresh(message).state, len(begun)) == ("failed", 3)
    assert counted("bide_outbox_retry_exhausted_total") == 1


@pytest.mark.parametrize(("repeat", "state", "copies"), [(False, "unknown", 0), (True, "sent", 1)])
def test_a_lapsed_mail_is_repeated_only_by_choice_and_frees_its_line(flows, smtp, repeat, state, copies):
    message = queue("email", "ann@example.com", "First", repeat_unknown=repeat)
    claim(message)
    behind = queue("email", "ann@example.com", "Second")
    flows.settle()
    assert (fresh(behind).state, breaches()) == ("scheduled", [])
    flows.advance("1m")
    assert (fresh(message).state, fresh(behind).state, len(smtp.raw)) == (state, "sent", copies + 1)


def test_a_late_result_is_evidence_for_the_review(flows, smtp):
    message = queue("email", "ann@example.com", "Hi")
    attempt = claim(message)
    flows.advance("1m")
    dispatch._settle(attempt, Sent(), True)
    action = RecoveryAction.objects.get()
    assert (fresh(message).state, Evidence.objects.get().kind, action.version) == (
        "unknown",
        "late_result",
        2,
    )
    recovery_actions.resolve(action.id, "arrived", version=2, by="olga")
    flows.advance("1h")
    assert (fresh(message).state, Send.objects.get().status, smtp.raw) == ("sent", "sent", [])


def test_a_message_put_in_line_by_a_fast_clock_is_not_left_there(flows, smtp):
    attempt = claim(queue("email", "ann@example.com", "First"))
    flows.settle()
    behind = queue("email", "ann@example.com", "Second", at=flows.now + timedelta(seconds=3))
    flows.advance("3.1s")
    flows._clock.shift(timedelta(seconds=-3))
    dispatch._settle(attempt, Sent(), True)
    assert not breaches()
    flows.advance("5s")
    assert fresh(behind).state == "sent"


def test_a_backlog_is_sent_in_order_logged_counted_and_checked_for_suppressions(flows, smtp):
    addresses = ["ann@example.com"] * 3 + ["bo@example.com"] + ["ann@example.com"] * 2
    for number, address in enumerate(addresses):
        bide.notify(address, str(number))
    suppress("default", "bo@example.com", Reason.MANUAL)
    flows.settle()
    assert [mail["Subject"] for mail in smtp.messages] == list("01245")
    assert Send.objects.filter(status="sent").count() == counted("bide_outbox_ended_total", state="sent") == 5
    assert set(Message.objects.filter(state="sent").values_list("attempts", flat=True)) == {1}
    assert not Deadline.objects.exists()


def test_cancelling_during_an_attempt_makes_it_the_last(flows, smtp):
    message = queue("email", "ann@example.com", "Hi", about="task")
    attempt = claim(message)
    assert cancel_unsent(messages_about("task")) == 0
    dispatch._settle(attempt, NotSent("Busy."), True)
    flows.advance("1h")
    assert (fresh(message).state, smtp.raw) == ("cancelled", [])


def test_nothing_is_sent_before_the_commit(committed, smtp):
    def look():
        committed.settle()
        connection.close()

    with transaction.atomic():
        bide.notify("ann@example.com", "Hi")
        other = threading.Thread(target=look)
        other.start()
        other.join()
        assert not smtp.raw
    committed.settle()
    assert len(smtp.raw) == 1


def test_real_workers_pass_a_stalled_destination_and_survive_a_kill(cluster, smtp, receiver):
    options = {"EMAIL_URL": smtp.url, "BIDE_ALLOW_HOSTS": receiver.host, "BIDE_LEASE": 3}
    options |= {"BIDE_SEND_TIMEOUT": "10m", "BIDE_SEND_BACKOFF": 0.1}
    for name in ("slow", "quick"):
        Endpoint.objects.create(name=name, url=f"{receiver.url}/{name}")
    receiver.stalled.add("/slow")
    for number in range(20):  # more than the worker has threads
        bide.notify("webhook:slow", f"Slow {number}")
    bide.notify(["webhook:quick", "ann@example.com"], "Quick")
    worker = cluster.worker(**options)
    eventually(lambda: Message.objects.filter(state="sent").count() == 2)
    assert len(receiver.at("/slow")) == 1

    smtp.silent = True
    [doubtful] = bide.notify("bo@example.com", "Doubtful")
    eventually(lambda: smtp.to("bo@example.com"))
    worker.kill()
    smtp.silent = False
    receiver.release.set()
    bide.notify("bo@example.com", "Later")
    cluster.flush_redis()
    cluster.worker(**options)
    eventually(lambda: not Message.objects.filter(state__in=["scheduled", "sending"]).exists())
    assert list(Message.objects.exclude(state="sent").values_list("id", "state")) == [(doubtful, "unknown")]
    assert [mail["Subject"] for mail in smtp.messages] == ["Quick", "Doubtful", "Later"]
    assert len({request.headers["webhook-id"] for request in receiver.at("/slow")}) == 20
