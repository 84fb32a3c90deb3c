"""Which changes `bide up` notices, and which files `--flows` takes."""

import subprocess
import sys

import pytest
from django.core.management import CommandError

import bide
from config.local.flow_names import modules_and_folders
from config.local.sources import RECORD, Sources
from config.local.supervisor import listed_paths
from recovery.base.shutdown import set_draining
from recovery.models import Run, Status
from recovery.worker import run_loop


@pytest.fixture
def imported(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("import json\ntry: import extra\nexcept ImportError: pass")
    sources = Sources(tmp_path / "imports/one")
    monkeypatch.setenv(RECORD, str(sources.record))
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    (tmp_path / "main.py").write_text("import shop")
    subprocess.run([sys.executable, "-P", "-m", "config.launch", "main"], cwd=tmp_path, check=True)
    return sources


@pytest.mark.parametrize(
    ("written", "noticed"),
    [
        ("shop/__init__.py", ["shop/__init__.py"]),
        ("shop/new.py", ["shop"]),
        ("extra.py", ["extra.py"]),
        ("shop/data.json", []),
        ("shop/.#new.py", []),
        ("unrelated.py", []),
    ],
)
def test_only_code_that_matters_counts_as_a_change(imported, tmp_path, written, noticed):
    assert not imported.changed()
    (tmp_path / written).write_text("# new")
    assert list(imported.changed()) == [str(tmp_path / name) for name in noticed]


def test_a_long_list_of_files_is_cut_and_stays_text():
    assert listed_paths(["\x1b[2J.py", *"abcdef"]) == "?[2J.py, a, b, c, d and 2 more"


def test_flows_may_be_files_in_any_folder(tmp_path, monkeypatch):
    for name in (
        "here/sub/a.py",
        "there/b.py",
        "there/pack/__init__.py",
        "there/pack/c.py",
        "there/email.py",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    found = modules_and_folders(["plain", "sub/a.py", "../there/b.py", "../there/pack/c.py"], [])
    assert found == (["plain", "sub.a", "b", "pack.c"], [str(tmp_path / "there")])
    with pytest.raises(CommandError, match="importing email would find"):
        modules_and_folders(["../there/email.py"], [])
    with pytest.raises(CommandError, match="there is no file"):
        modules_and_folders(["gone.py"], [])


@bide.flow
def left_for_the_next_worker():
    return "ran"


def test_a_worker_that_is_stopping_claims_no_run(db, monkeypatch):
    passed_on = []
    monkeypatch.setattr(run_loop, "wake_another_thread", lambda: passed_on.append(True))
    run = bide.start(left_for_the_next_worker, {})
    set_draining()
    try:
        run_loop.run_due_runs()
    finally:
        set_draining(False)
    assert Run.objects.get(id=run.id).status == Status.QUEUED
    assert passed_on
