"""The `io` queue's follow-ups, on their own threads and shared connections."""

import threading

import pytest
from django.db import connection, transaction
from django.utils import timezone

from recovery.base import shared_connections
from recovery.base.call_limits import limited
from recovery.deadlines import bulkheads, io_threads
from recovery.deadlines.arm import arm
from recovery.deadlines.registry import HANDLERS, deadline
from recovery.models import Deadline, Queue
from tests.support.ledger import eventually


def backend():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


class Kind:
    """Its follow-ups use the database, and then wait for the outside until they are released."""

    def __init__(self, name, over):
        self.begun, self.backends, self.over, self.work = [], set(), over, self.stall
        self.kind = deadline(name, Queue.IO)(lambda key: lambda: self.work(key))

    def stall(self, key):
        self.backends.add(backend())
        with limited(600):
            self.begun.append(key)
            self.over.wait()
        self.backends.add(backend())

    def fire(self, *keys):
        for key in map(str, keys):
            arm(self.kind, key)
            self.fire_again(key)

    def fire_again(self, key):
        io_threads.fire(self.kind.name, key, str(Deadline.objects.get(kind=self.kind.name, key=key).token))


@pytest.fixture
def kinds(transactional_db, monkeypatch):
    monkeypatch.setattr(bulkheads, "_ADMISSIONS", {})
    over = threading.Event()
    io_threads.start(2)
    yield Kind("test.slow", over), Kind("test.other", over)
    over.set()
    io_threads.stop()
    del HANDLERS["test.slow"], HANDLERS["test.other"]


def test_a_hundred_stalled_calls_share_two_connections_and_are_waited_for(kinds, settings, monkeypatch):
    monkeypatch.setattr(shared_connections, "_OVERDUE_SECONDS", 600)
    settings.BIDE_CALLS_PER_WORKER, (slow, _) = 100, kinds
    slow.fire(*range(100))
    eventually(lambda: len(slow.begun) == 100)
    threading.Timer(0.2, slow.over.set).start()
    io_threads.stop()
    assert not [thread for thread in threading.enumerate() if thread.name == "bide-test.slow"]
    assert len(slow.backends) <= 2 and backend() not in slow.backends


def test_a_full_kind_is_postponed_and_leaves_the_others_their_room(kinds, settings):
    settings.BIDE_CALLS_PER_WORKER, (slow, other) = 2, kinds
    before = timezone.now()
    slow.fire("a", "b", "c")
    other.fire("d")
    eventually(lambda: other.begun and len(slow.begun) >= 2)
    waiting = Deadline.objects.get()
    assert (waiting.key, waiting.failures, (waiting.due_at - before).total_seconds() >= 1) == ("c", 0, True)
    slow.over.set()
    eventually(lambda: slow.fire_again("c") or not Deadline.objects.exists())
    eventually(lambda: sorted(slow.begun) == ["a", "b", "c"])


def test_a_reserve_is_kept_for_each_name_and_is_bounded_too(kinds):
    slow, _ = kinds
    bulkheads.assign(slow.kind, bulkheads.Bulkhead(lambda: 1), reserve_of=lambda key: key[0])
    slow.fire(*(f"a{number}" for number in range(1 + bulkheads.RESERVE)), "a-late", "b")
    eventually(lambda: "b" in slow.begun)
    assert Deadline.objects.get().key == "a-late"


def test_work_that_holds_its_connections_takes_none_of_another_pool(kinds):
    slow, other = kinds
    bulkheads.assign(other.kind, bulkheads.Bulkhead(pool="apart"), reserve_of=str)
    slow.work = transaction.atomic(lambda key: (backend(), slow.begun.append(key), slow.over.wait()))
    slow.fire("a", "b")
    eventually(lambda: len(slow.begun) == 2)
    other.fire("c")
    assert eventually(lambda: other.begun) == ["c"]


def test_work_that_stalls_without_giving_its_connection_back_holds_up_nobody(kinds):
    slow, other = kinds
    slow.work = lambda key: (backend(), slow.begun.append(key), slow.over.wait())
    slow.fire("a", "b")
    eventually(lambda: len(slow.begun) == 2)
    other.fire("c")
    assert eventually(lambda: other.begun) == ["c"]


def test_a_follow_up_that_fails_gives_back_its_room_and_no_open_transaction(kinds, settings):
    def fail(key):
        slow.begun.append(backend())
        connection.set_autocommit(False)
        raise ValueError

    settings.BIDE_CALLS_PER_WORKER, (slow, _) = 1, kinds
    slow.work = fail
    slow.fire("a")
    eventually(lambda: slow.begun and all(one.name != "bide-test.slow" for one in threading.enumerate()))
    slow.work = lambda key: slow.begun.append(backend())
    slow.fire("b")
    eventually(lambda: len(slow.begun) == 2)
    assert slow.begun[0] != slow.begun[1]
