"""The docs' examples run, their links lead somewhere, and the reference leaves nothing out."""

import pkgutil
import re
import sys
import types
from pathlib import Path

import pytest
from django.db import transaction

import bide
from recovery.base.conf import Settings
from recovery.runs.definitions import FLOWS

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").rglob("*.md"))
EVERYTHING = "\n".join(page.read_text() for page in PAGES)


def examples(page):
    """A block with a title is part of somebody's own file, and cannot run alone."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


# tests/config/test_up.py runs the README's examples, under `bide up`.
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, flows, monkeypatch):
    for name in [name for name in FLOWS if not name.startswith("bide.")]:
        del FLOWS[name]
    module = types.ModuleType("example")
    module.bide = bide
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in examples(page):
        exec(compile(block, page, "exec"), vars(module))
    for flow in FLOWS.values():
        assert flow.input and flow.result  # its annotations describe saveable data
    for name, test in vars(module).items():
        if name.startswith("test_"):
            with transaction.atomic():
                test(flows)
                transaction.set_rollback(True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *PAGES]:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = index.read_text()
    assert not [
        page for page in PAGES if page != index and f"({page.relative_to(index.parent)})" not in listed
    ]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference/python.md").read_text()
    assert not [name for name in bide.__all__ if not re.search(rf"`@?{name}\b", reference)]


def test_every_setting_is_documented():
    names = [f"BIDE_{field.upper()}" for group in Settings.__subclasses__() for field in group.model_fields]
    assert not [name for name in names if name not in EVERYTHING]


def test_the_building_blocks_exist():
    table = (
        (ROOT / "docs/architecture.md").read_text().partition("## Building blocks")[2].partition("\n## ")[0]
    )
    names = re.findall(r"`(\w+(?:\.\w+)+)`", table)
    assert names and all(pkgutil.resolve_name(f"recovery.{name}") for name in names)
