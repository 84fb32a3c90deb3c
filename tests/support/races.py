import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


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
