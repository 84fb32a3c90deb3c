"""A worker passes over a `breakpoint()` in a run, and over no other."""

import pdb
import sys
from contextvars import copy_context
from pathlib import Path

import pytest

import bide
from recovery.runs.context import CURRENT_RUN
from recovery.worker.breakpoints import pass_over_breakpoints
from tests.recovery import breakpoint_flows


@pytest.mark.parametrize("pool", ["threads", "processes"])
def test_a_worker_passes_over_them_and_names_each(cluster, pool):
    worker = cluster.worker(breakpoint_flows.__name__, "--pool", pool, "-c", "2", PYTHONBREAKPOINT="")
    assert bide.start(breakpoint_flows.left_breakpoints).result(timeout=60) == "paid"
    file = Path(breakpoint_flows.__file__)
    lines = [n for n, text in enumerate(file.read_text().splitlines(), 1) if "breakpoint()" in text]
    assert len(lines) == 3
    said = [f"{file}:{n}: The worker passed over" for n in lines]
    worker.wait_until(lambda: all(one in worker.log.read_text() for one in said))


@pytest.mark.parametrize(
    ("in_a_run", "debugger", "stops"),
    [(True, "", False), (False, "", True), (True, "pdb.users_own", True), (True, "0", False)],
)
def test_any_other_stops_in_the_frame_that_called_it(monkeypatch, in_a_run, debugger, stops):
    stopped = []
    for name in ("set_trace", "users_own"):
        monkeypatch.setattr(pdb, name, lambda: stopped.append(sys._getframe(1).f_code.co_name), False)
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    monkeypatch.setenv("PYTHONBREAKPOINT", debugger)
    pass_over_breakpoints()

    def task():
        CURRENT_RUN.set(object() if in_a_run else None)
        breakpoint()

    copy_context().run(task)
    assert stopped == ["task"] * stops
