"""The time from a save until `bide up --reload` runs the new code.

Each save renames the flow and changes its result. The clock runs from the save until the API has accepted a
run of the new name, and has returned that run's new result. So it covers the web server and the worker.
"""

import logging
import tempfile
import time
from pathlib import Path

from tests.benchmarks.rig import report, rig, spread
from tests.support.up import Up

SAVES = 12
SOURCE = """
import bide

@bide.step
def work():
    return {0}

@bide.flow
def flow_{0}():
    return work()
"""


def save_to_result(up, number):
    saved = time.monotonic()
    up.save("shop.py", SOURCE.format(number))
    while not (reply := up.api.post("/runs", json={"flow": f"flow_{number}", "input": {}})).is_success:
        time.sleep(0.05)
    assert up.api.get(f"/runs/{reply.json()['id']}?wait=60").json()["result"] == number
    return time.monotonic() - saved


with rig() as cluster, tempfile.TemporaryDirectory() as folder, Up(Path(folder), cluster) as up:
    logging.getLogger("httpx").setLevel(logging.WARNING)
    up.save("shop.py", SOURCE.format(0))
    up.start("--flows", "shop", "--reload")
    times = []
    for number in range(1, SAVES + 1):
        time.sleep(number % 3)
        times.append(save_to_result(up, number))
    report("From a save to the new code's result, s", spread(times, 1), "3 s", max(times) <= 3)
