"""Runs that a release parked open whole in today's code. A failure here is a fault in today's code."""

import json

import psycopg
import pytest

from tests.releases.upgrade import RELEASES, checks_of, upgrade


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted(dump.parent.name for dump in RELEASES.glob("*/dump.sql.gz")))
def test_every_parked_run_resumes_and_does_the_same_work(release, postgres, redis_server, tmp_path):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {release} TEMPLATE template0")
    report = upgrade(release, tmp_path, f"{postgres.url.rpartition('/')[0]}/{release}", redis_server.url)

    assert set(report["errors"]) == {"check-flows", "replay", *checks_of(release), "doctor"}
    if failed := [f"{name}: {error}" for name, error in report["errors"].items() if error]:
        pytest.fail("\n".join(failed), pytrace=False)
    # No step or effect is repeated or left out, and each effect has the key that the release would give it.
    assert report["ledger"] == json.loads((RELEASES / release / "notes.json").read_text())["ledger"]
