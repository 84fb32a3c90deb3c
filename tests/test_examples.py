"""The gallery in docs/examples passes its own tests, and runs as docs/examples.md says."""

import importlib
import inspect
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from recovery.runs.definitions import FLOWS
from tests.config.test_up import NOT_A_USERS, newcomer  # noqa: F401
from tests.support.ledger import eventually

GALLERY = Path(__file__).parents[1] / "docs/examples"
PAGE = GALLERY.with_suffix(".md").read_text()
EXAMPLES = sorted(path.stem for path in GALLERY.glob("*.py") if not path.name.startswith("test_"))
TESTS = [
    (example, name)
    for example in EXAMPLES
    for name in re.findall(r"^def (test_\w+)", (GALLERY / f"test_{example}.py").read_text(), re.M)
]


@pytest.fixture
def load(monkeypatch):
    """Imports from the gallery for one test, so that no other test meets its flows."""
    monkeypatch.syspath_prepend(GALLERY)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in [name for name in FLOWS if not name.startswith("bide.")]:
        del FLOWS[name]
    yield importlib.import_module
    for path in GALLERY.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.filterwarnings("error::bide.FlowWarning")
@pytest.mark.parametrize(("example", "name"), TESTS)
def test_an_example_passes_its_own_test(example, name, load, flows, request):
    test = getattr(load(f"test_{example}"), name)
    test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def test_the_page_links_to_every_example_and_its_test():
    assert {example for example, _ in TESTS} == set(EXAMPLES)
    assert not [path.name for path in GALLERY.glob("*.py") if f"(examples/{path.name})" not in PAGE]


@pytest.mark.slow
def test_a_copy_of_the_gallery_runs_under_bide_up_and_plain_pytest(newcomer):  # noqa: F811
    shutil.copytree(GALLERY, newcomer.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    modules = ", ".join([*EXAMPLES, "config.demo"])  # which also shows that no two names clash
    (newcomer.folder / "shop.py").write_text(f"import {modules}\n")
    newcomer.up()
    api = newcomer.api
    inputs = {flow: json.loads(text) for flow, text in re.findall(r"bide runs start (\w+) '(.*)'", PAGE)}
    receipt = api.post("/files", files={"file": ("taxi.txt", b"Fare: 38.00")}).json()
    inputs["claim_expense"] = {"expense": {"purpose": "a taxi", "amount": "38.00", "receipt": receipt}}
    assert len(inputs) > len(EXAMPLES)

    for flow, input in inputs.items():
        address = "/runs/" + api.post("/runs", json={"flow": flow, "input": input}).json()["id"]
        eventually(lambda: api.get(address).json()["status"] not in ("queued", "running"), 120)  # noqa: B023
        run = api.get(address).json()
        assert run["status"] in ("waiting", "succeeded") and not run["warnings"], run

    without = [f"-pno:{plugin}" for plugin in NOT_A_USERS]
    tested = newcomer.run(sys.executable, "-m", "pytest", "-q", *without)
    assert f"{len(TESTS)} passed" in tested.stdout, tested.stdout
