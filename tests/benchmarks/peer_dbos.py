"""The same work in DBOS. Run as a module, it is one worker process."""

import os
import threading

from dbos import DBOS

QUEUE = "bench"
VERSION = "bench"


@DBOS.step()
def empty(n):
    return n


@DBOS.workflow(name="three_steps")
def three_steps(n):
    return empty(empty(empty(n)))


if __name__ == "__main__":
    DBOS(
        config={
            "name": "bench",
            "system_database_url": os.environ["PEER_URL"],
            "application_version": VERSION,
            "executor_id": str(os.getpid()),
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    # Its default polls once a second, which would be most of a short run.
    DBOS.register_queue(QUEUE, polling_interval_sec=0.05)
    print("ready", flush=True)
    threading.Event().wait()
