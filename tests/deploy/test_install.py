"""The wheel, and its four apps in somebody else's project."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from bide._local.processes import Process
from tests.support.cluster import ROOT
from tests.support.ledger import eventually
from tests.support.managed_redis import PREFIX

PACKAGES = ("bide", "config", "engagement", "humantasks", "recovery", "sync")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(root):
    return {
        file.relative_to(root)
        for package in PACKAGES
        for file in (root / package).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }


def test_the_wheel_holds_every_file_of_every_package(unpacked):
    assert files_in(unpacked) == files_in(ROOT)
    assert {".html", ".css", ".sql"} <= {file.suffix for file in files_in(unpacked)}
    assert {path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"} == set(PACKAGES)


@pytest.mark.slow
def test_the_apps_work_in_a_project_with_its_own_config_users_and_celery(
    unpacked, empty_database, managed, bare_environment, tmp_path
):
    shop = shutil.copytree(Path(__file__).with_name("host"), tmp_path / "shop")
    given = {
        "PYTHONPATH": str(unpacked),
        "SHOP_DATABASE": empty_database,
        "SHOP_BROKER": managed.url(managed.sentinel(managed.node()).port, "sentinel"),
        "SHOP_CERTIFICATES": json.dumps(managed.certificates.options),
        "SHOP_BROKER_OPTIONS": json.dumps({"global_keyprefix": PREFIX, **managed.sentinel_options()}),
    }
    argv = [sys.executable, "a_day_at_the_shop.py"]
    day = Process("shop", tmp_path, argv, cwd=shop, env=bare_environment | given)
    day.start()
    try:
        eventually(lambda: not day.running, 220)
    finally:
        day.kill()  # and its worker
    assert f"Bide came from {unpacked}" in day.log.read_text(), day.log.read_text()
