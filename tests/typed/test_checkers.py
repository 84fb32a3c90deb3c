"""mypy and pyright, set up as a user would have them, on `program.py`."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest

import bide
from humantasks.tasks.ask_signature import AskOptions
from tests.support.prepare_deploy import NODE

PROGRAM = Path(__file__).with_name("program.py")
ROOT = Path(__file__).parents[2]
WRONG = {n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("# wrong")}


def check(folder, *command, **environment):
    shutil.copy(PROGRAM, folder)
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, "-m", *command, "program.py"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_mypy_reports_each_mistake_and_nothing_else(tmp_path):
    done = check(tmp_path, "mypy", "--strict")
    assert {int(n) for n in re.findall(r"^program.py:(\d+): error", done.stdout, re.M)} == WRONG, done


@pytest.mark.slow
def test_pyright_reports_each_mistake_and_nothing_else(tmp_path):
    path = f"{Path(NODE.find()).parent}{os.pathsep}{os.environ['PATH']}"
    done = check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable, PATH=path)
    found = json.loads(done.stdout)["generalDiagnostics"]
    assert {one["range"]["start"]["line"] + 1 for one in found} == WRONG, found


def test_the_checkers_see_the_arguments_that_ask_has():
    hints = get_type_hints(inspect.unwrap(bide.ask))
    others = {name: hint for name, hint in hints.items() if name not in ("title", "to", "form", "return")}
    assert others == get_type_hints(AskOptions)
