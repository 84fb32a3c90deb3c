"""A replay writes nothing and sends nothing, whatever the flow's body tries."""

import socket
import threading
from contextlib import suppress

import pytest
from django.db import connection, connections, transaction

import bide
from bide.testing import Harness
from recovery.models import Workspace
from tests.recovery.replays.support import deploy, exported, replayed

pytestmark = pytest.mark.filterwarnings("ignore::bide.FlowWarning")


def whole_database():
    with connection.cursor() as cursor:
        rows = {}
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT xmin::text, xmax::text, t::text FROM "{table}" t ORDER BY 3')
            rows[table] = cursor.fetchall()
        cursor.execute("SELECT sequencename, last_value FROM pg_sequences ORDER BY 1")
        return rows, cursor.fetchall()


def write():
    Workspace.objects.create(name="written")


def write_and_catch():
    with suppress(Exception), transaction.atomic():
        write()


def on_a_thread(work):
    def guarded():
        with suppress(bide.Misuse):
            work()
        connections.close_all()

    thread = threading.Thread(target=guarded)
    thread.start()
    thread.join()


@pytest.mark.slow
def test_the_whole_database_is_as_it_was(transactional_db, tmp_path):
    ran = []
    work = bide.step(name="work")(lambda: ran.append("step"))
    pay = bide.effect(name="pay")(lambda: ran.append("effect"))
    attempts = [
        (write, "unsure"),
        (write_and_catch, "unsure"),
        (lambda: on_a_thread(write), "waits"),
        (lambda: on_a_thread(lambda: bide.start("subject")), "waits"),
        (lambda: bide.start("subject"), "unsure"),
        (lambda: (bide.publish("a", 1), bide.stream("b", 1), bide.patched("c")), "waits"),
        (lambda: list(Workspace.objects.iterator()), "waits"),
        (work, "unsure"),
        (pay, "diverged"),
    ]
    with Harness() as flows:
        run = flows.start(deploy(lambda: bide.receive("go")))
    before = whole_database()
    for attempt, verdict in attempts:
        deploy(lambda attempt=attempt: (attempt(), bide.receive("go")))
        assert replayed(run)["verdict"] == verdict, attempts.index((attempt, verdict))
        exported(run, tmp_path)
        assert (whole_database(), ran) == (before, [])
    write()  # the connection is as it was, too


def test_no_transaction_is_open_while_the_body_runs(transactional_db):
    seen = []
    with Harness() as flows:
        run = flows.start(deploy(lambda: 1))
    deploy(
        lambda: seen.append((Workspace.objects.exists(), connection.connection.info.transaction_status.name))
    )
    replayed(run)
    assert seen == [(True, "IDLE")]


def test_a_write_is_named_with_its_line(flows):
    run = flows.start(deploy(lambda: 1))
    deploy(write_and_catch)
    found = replayed(run)
    assert "writes to the database" in found["message"]
    assert (found["exit"], found["file"], Workspace.objects.filter(name="written").count()) == (
        6,
        __file__,
        0,
    )


def test_a_body_sends_nothing(flows):
    run = flows.start(deploy(lambda: 1))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        deploy(lambda: ours.send(b"mail"))
        assert "uses a socket" in replayed(run)["message"]
        with pytest.raises(BlockingIOError):
            theirs.recv(4, socket.MSG_DONTWAIT)
