import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from django.db import connection, transaction

from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline


def at_once(*calls):
    """Release the calls together, each on a connection of its own. Returns each result or error."""
    line = threading.Barrier(len(calls))

    def run(call):
        try:
            connection.ensure_connection()
            line.wait()
            return call()
        except Exception as error:
            return error
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def fire_at_once(kind, copies=1):
    """Fire every deadline of the kind together, each from this many messages.

    A handler that meets a lock gives up and is sent again, so those that are left are fired again here.
    """
    tokens = list(Deadline.objects.filter(kind=kind).values_list("token", flat=True))
    assert tokens
    while left := list(Deadline.objects.filter(token__in=tokens)):
        fires = [partial(fire, row.kind, row.key, str(row.token)) for row in left] * copies
        assert not any(at_once(*fires))


@contextmanager
def open_transaction(work):
    """An application's transaction, which stays open while the block runs."""
    done, ended = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            work()
            done.set()
            ended.wait()
        connection.close()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert done.wait(60)
        yield
    finally:
        ended.set()
        thread.join()
