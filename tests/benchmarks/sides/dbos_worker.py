"""One worker process of DBOS."""

import asyncio
import gc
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


@DBOS.workflow(name="booking")
def booking(n):
    """It has no effects, so the third is a step too, which a crash may repeat."""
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


@DBOS.step()
async def call_out(n, room):
    async with ROOMS[room]:
        await asyncio.sleep(0.1)
    return n


ROOMS = {}


@DBOS.workflow(name="wide")
async def wide(n):
    """Its parallel steps are async, and their order of starting must be fixed, so they queue inside."""
    ROOMS[DBOS.workflow_id] = asyncio.Semaphore(50)
    return sum(await asyncio.gather(*(call_out(turn, DBOS.workflow_id) for turn in range(n))))


@DBOS.workflow(name="steps")
def steps(n):
    for turn in range(n):
        empty(turn)


@DBOS.workflow(name="turns")
def turns(n):
    for turn in range(n):
        empty(turn)
        DBOS.sleep(0.001)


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
    gc.freeze()  # as Bide's service does. A full collection would make some timers 40 to 60 ms late.
    print("ready", flush=True)
    threading.Event().wait()
