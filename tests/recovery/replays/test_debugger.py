"""`--pdb`, `--run-step` and `breakpoint()`, with a real process whose pdb reads standard input."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import bide
from tests.recovery.replays import sample_flows
from tests.recovery.replays.support import exported

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


@pytest.fixture(params=[sample_flows.plain, sample_flows.asynchronous], ids=["plain", "async"])
def replay(request, flows, tmp_path):
    """Replays a failed run's export in a process that has no database and no SECRET_KEY."""
    run = flows.start(bide.flow(name=request.param.name)(request.param.function), {"sku": "abc"})
    path = exported(run, tmp_path)

    def replay(typed, *options, **environment):
        given = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "BIDE_FLOWS": sample_flows.__name__}
        done = subprocess.run(
            [sys.executable, "-c", "from config.cli import main; main()", "replay", path, *options],
            input=typed,
            env=given | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not done.stderr
        return done.returncode, done.stdout

    replay.up = "up\n" if request.param is sample_flows.plain else ""  # out of the branch's lambda
    return replay


def test_it_stops_at_the_failed_call_with_the_flows_locals_and_the_arguments(replay):
    status, out = replay(f"{replay.up}p ('seen', local, bide_args)\nc\n", "--pdb")
    assert (status, "('seen', 31, {'sku': 'abc'})" in out) == (3, True), out


def test_it_stops_where_it_diverges(replay):
    status, out = replay(f"{replay.up}p ('seen', local)\nq\n", "--pdb", SUFFIX="!")
    assert (status, "('seen', 31)" in out, "sku differs" in out) == (5, True, True), out


def test_run_step_stops_inside_the_step(replay):
    out = replay("p ('seen', sku, table)\nc\n", "--pdb", "--run-step")[1]
    assert "('seen', 'abc', {'known': 1})" in out, out


def test_a_breakpoint_in_the_body_stops_there_and_the_replay_goes_on(replay):
    status, out = replay("p ('seen', local)\nn\nc\n", "--run-step", STOP="1", MENDED="1")
    assert (status, "('seen', 31)" in out, "the step returns 2" in out) == (3, True, True), out
    assert "Warning" not in out
