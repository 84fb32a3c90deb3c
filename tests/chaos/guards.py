"""Removing one guard from a copy of the source, to show that the checker can fail."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_PACKAGES = ("bide", "config", "engagement", "humantasks", "recovery", "sync", "tests")


class Guard(NamedTuple):
    caught_by: str  # the check that must fail without it
    patches: list  # each is a file, a pattern and its replacement
    only: str = ""  # a pattern for the faults that show it, if those of the short run do not


GUARDS = {
    # A worker that has lost a run's lease may still write to it.
    "fence": Guard(
        "one_winner",
        [
            (
                "recovery/runs/queries.sql",
                r" AND (\w+\.)?attempt_id = (p_lease|c\.attempt_id|given\.lease)\b",
                "",
            ),
            ("recovery/runs/replay.py", r"(def fence\(self\).*\n)", r"\1        return\n"),
        ],
    ),
    # A result is saved though its claim has lapsed.
    "claim": Guard(
        "ended_or_blocked_for_a_reason",
        [("recovery/claims/claim.py", r" or row\.attempt_id != claim\.attempt_id", "")],
    ),
    # Nothing sends a lost message again.
    "watch": Guard(
        "ended_or_blocked_for_a_reason",
        [("recovery/deadlines/watcher.py", r"(def run\(self\).*\n)", r"\1        return\n")],
    ),
    # Nothing renews the leases of a worker whose GIL is held.
    "standby": Guard(
        "innocents_unharmed",
        [("recovery/claims/standby.py", r"(def _announce\(.*\n)", r"\1    return\n")],
        "GIL",
    ),
    # A run whose worker died is tried again beside other runs.
    "isolation": Guard(
        "faults_stayed_where_they_began",
        [("recovery/worker/suspects.py", r"(def activate_apart\(.*\n)", r"\1    return False\n")],
        "segfault",
    ),
}


def patched(name):
    """The text of each file that changes."""
    texts = {}
    for path, pattern, replacement in GUARDS[name].patches:
        texts[path], changes = re.subn(pattern, replacement, texts.get(path) or (ROOT / path).read_text())
        if not changes:
            raise SystemExit(f"{path} no longer matches {pattern!r}. Mend the patch in {__file__}.")
    return texts


def copy_without(name, folder):
    for package in _PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    for path, text in patched(name).items():
        (folder / path).write_text(text)
