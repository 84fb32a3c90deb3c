"""Installs the programs that the tests need, once, before they start in parallel."""

import importlib
from pathlib import Path

from bide._local.services import temporary_postgres, temporary_redis
from tests.support.browser import chromium_path

if __name__ == "__main__":
    with temporary_postgres(fsync="off"), temporary_redis():  # only a start shows that one works
        chromium_path()
    for file in sorted(Path(__file__).parent.glob("prepare_*.py")):
        importlib.import_module(f"tests.support.{file.stem}").prepare()
