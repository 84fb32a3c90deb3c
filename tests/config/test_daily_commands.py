"""The `bide` command in a user's project: from a subfolder, with flows that do not load, and at Ctrl-C."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from config import environment
from tests.support.up import ROOT, Up

SHOP = """
import time
import bide

@bide.step
def pack() -> None:
    print("packing", flush=True)
    time.sleep(600)

@bide.flow
def ship() -> None:
    pack()
"""


def bide(folder, *arguments):
    program = Path(sys.executable).with_name("bide")
    given = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    return subprocess.run([program, *arguments], cwd=folder, env=given, capture_output=True, text=True)


@pytest.mark.slow
def test_commands_work_from_a_subfolder_and_read_without_the_flows(cluster, tmp_path):
    with Up(tmp_path / "project", cluster) as up:
        up.save("shop.py", SHOP)
        up.save("notes/shop.py", "raise ValueError('a namesake')")
        up.start("--flows", "shop")
        below = up.folder / "notes"
        started = bide(below, "runs", "start", "ship", "--key", "one")
        assert (started.returncode, started.stderr) == (0, "")
        up.says("packing")

        up.save("shop.py", "def ship(:")
        for arguments in (["list"], ["show", "one"]):
            done = bide(below, "runs", *arguments)
            assert (done.returncode, "ship" in done.stdout) == (0, True)
            (note,) = done.stderr.splitlines()
            assert "SyntaxError" in note
            assert "shop.py, line 1" in note
        refused = bide(below, "runs", "cancel", "one")
        assert (refused.returncode, "def ship(:" in refused.stderr) == (1, True)
        assert "django" not in refused.stderr

        up.process.send_signal(signal.SIGINT)
        up.says("Waiting up to 20 s for the steps under way in ship ")


@pytest.mark.slow
def test_with_no_database_named_a_command_says_only_that(tmp_path):
    done = bide(tmp_path, "runs", "list")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "DATABASE_URL is not set. Set it" in done.stderr


@pytest.mark.parametrize("case", ["own", "another user's", "up", "another database"])
def test_which_commands_use_the_data_of_a_parent_folder(tmp_path, monkeypatch, case):
    for folder in (".bide", "a/b"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".bide/env").write_text("BIDE_FLOWS=shop\n")
    user = os.geteuid() + (case == "another user's")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "a/b")
        patch.setattr(environment, "DATA", Path(".bide"))
        patch.setattr(os, "environ", {"DATABASE_URL": "other"} if case == "another database" else {})
        patch.setattr(os, "geteuid", lambda: user)
        patch.setattr(sys, "argv", ["bide", "up" if case == "up" else "runs"])
        patch.setattr(sys, "path", list(sys.path))
        found = environment.load_saved(), os.environ.get("BIDE_FLOWS"), str(tmp_path) in sys.path
    assert found == ((tmp_path / ".bide", "shop", True) if case == "own" else (Path(".bide"), None, False))
