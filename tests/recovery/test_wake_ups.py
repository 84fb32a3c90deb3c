"""Wake-ups that take no Celery message of their own."""

import os
import threading
from contextlib import ExitStack

import pytest
from django.utils import timezone

from recovery.base.this_worker import this_worker
from recovery.deadlines import broker, pubsub
from recovery.deadlines.subscription import subscription
from recovery.ids import new_id
from recovery.worker import idle_threads
from tests.support.ledger import eventually


@pytest.fixture
def sent(monkeypatch):
    """The keys of the messages that reach Redis."""
    keys = []
    monkeypatch.setattr(broker, "try_redis", lambda send, **_: send() or True)
    monkeypatch.setattr(broker, "ENOUGH_WAKES", 10**9)
    monkeypatch.setattr(broker, "_publish", lambda task, arguments, queue: keys.append(arguments[1]))
    monkeypatch.setattr(broker, "_wake_rate", broker._WakeRate())
    return keys


def wake(key):
    broker.enqueue(broker.FireMessage(broker.WAKE, key, "token", "runs", timezone.now()))


def test_a_burst_of_wake_ups_ends_with_a_message_for_the_last(db, sent, monkeypatch):
    monkeypatch.setattr(broker, "_WAKE_DELAY_SECONDS", 1)
    for number in range(100):
        wake(str(number))
    eventually(lambda: sent[-1] == broker.NO_ROW, 30)
    assert sent[:8] == list("01234567") and len(sent) < 50


def test_only_the_first_wake_up_is_kept(db, sent):
    with broker.keeping_a_wake() as kept:
        wake("first")
        wake("second")
    wake("third")
    assert ([message.key for message in kept], sent) == (["first"], ["second", "third"])


def test_an_idle_thread_is_woken_and_one_is_left_for_messages(monkeypatch):
    monkeypatch.setattr(this_worker, "threads", 3)
    monkeypatch.setattr(idle_threads, "STAY_SECONDS", 60)
    woken = []
    idle = [threading.Thread(target=lambda: woken.append(idle_threads.stay())) for _ in range(2)]
    for thread in idle:
        thread.start()
    eventually(lambda: len(idle_threads._idle) == 2)
    assert not idle_threads.stay()
    assert idle_threads.wake(5) == 2
    for thread in idle:
        thread.join()
    assert woken == [True, True] and idle_threads.wake(1) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_makes_other_ids():
    new_id(), new_id()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, new_id().bytes[8:])
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reading, 8) != new_id().bytes[8:]


def test_the_queue_is_looked_at_only_when_it_may_be_full(cluster, monkeypatch):
    client, looks = broker.redis_client(), []
    monkeypatch.setattr(client, "llen", lambda name, real=client.llen: looks.append(name) or real(name))
    monkeypatch.setattr(broker, "_wake_room", broker._WakeRoom())
    for _ in range(broker.ENOUGH_WAKES + 2):
        wake(broker.NO_ROW)
    assert (len(looks), cluster.redis_client().llen("runs")) == (3, broker.ENOUGH_WAKES)
    cluster.flush_redis()
    wake(broker.NO_ROW)
    assert cluster.redis_client().llen("runs") == 1


def test_one_message_wakes_the_waiters_of_all_its_subjects(cluster):
    woken = {subject: threading.Event() for subject in (new_id(), new_id(), new_id(), new_id())}
    *published, other = woken
    with ExitStack() as listening:
        listening.enter_context(subscription.listening("first", lambda: None))
        eventually(lambda: subscription.is_live)
        for subject, event in woken.items():
            listening.enter_context(subscription.listening(subject, event.set))
        pubsub._publish_all(published)
        assert all(woken[subject].wait(60) for subject in published)
    assert not woken[other].is_set()
