"""One worker process of DBOS."""

import os
import threading
import time

from dbos import DBOS

from tests.benchmarks.sides import hang_in_effect, note_lateness

late = DBOS.step()(note_lateness)
payment = DBOS.step()(hang_in_effect)


@DBOS.step()
def empty(n):
    return n


@DBOS.workflow(name="three_steps")
def three_steps(n):
    return empty(empty(empty(n)))


@DBOS.workflow(name="alarm")
def alarm(at):
    DBOS.sleep(max(at - time.time(), 0))
    late(at)


@DBOS.workflow(name="listen")
def listen(n):
    late(DBOS.recv(timeout_seconds=600))


@DBOS.workflow(name="park")
def park(n):
    DBOS.sleep(30 * 86_400)
    empty(n)


@DBOS.workflow(name="pay")
def pay(n):
    payment()


if __name__ == "__main__":
    DBOS(
        config={
            "name": "bench",
            "system_database_url": os.environ["PEER_URL"],
            "application_version": "bench",
            "executor_id": os.environ["EXECUTOR"],
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    # A workflow that waits keeps its place in the queue, so only short ones can be limited.
    limit = int(os.environ["AT_ONCE"]) or None
    DBOS.register_queue(
        "bench", worker_concurrency=limit, polling_interval_sec=float(os.environ["POLL_SECONDS"])
    )
    print("ready", flush=True)
    threading.Event().wait()
