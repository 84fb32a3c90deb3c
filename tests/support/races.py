import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection, transaction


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
