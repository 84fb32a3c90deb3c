"""Loads a release's dump into an empty database, migrates it, and resumes its runs.

It is a process of its own, since that release's program needs its own flows, settings and SECRET_KEY.
"""

import gzip
import importlib
import inspect
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from django.core.management import CommandError, call_command

from tests.releases.world import HOST, ROOT, environment, start_teams, world_at

RELEASES = Path(__file__).parent


def checks_of(release):
    module = importlib.import_module(f"tests.releases.{release}.resume")
    return {name: check for name, check in vars(module).items() if name.startswith("check_")}


def upgrade(release, folder, database_url, redis_url, code=ROOT):
    """Resume with the code in the folder `code`. Gives each check's error, or "", and the ledger."""
    given = environment(release, folder, database_url, redis_url) | {"PYTHONPATH": str(code)}
    subprocess.run([sys.executable, "-m", __name__, release], env=given, cwd=code, check=True)
    return json.loads((folder / "report.json").read_text())


def _load(release, notes, folder, teams):
    host = socket.gethostname().encode()
    dump = gzip.decompress((RELEASES / release / "dump.sql.gz").read_bytes()).replace(HOST, host).decode()
    dump = dump.replace(notes["folder"], str(folder)).replace(notes["teams_url"], teams.service_url)
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        connection.execute(dump)
    with tarfile.open(RELEASES / release / "files.tar.gz") as files:
        for member in files:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(files.extractfile(member).read().replace(HOST, host))


def _check_flows():
    printed = io.StringIO()
    with suppress(CommandError):
        call_command("check-flows", stdout=printed)
    assert re.fullmatch(r"Of \d+ unfinished runs.*\n", printed.getvalue()), printed.getvalue()


def _replay_each():
    """From the database, and from its export."""
    models = importlib.import_module("recovery.models")
    support = importlib.import_module("tests.recovery.replays.support")
    with tempfile.TemporaryDirectory() as folder:
        for run in models.Run.objects.all():
            live, from_file = support.replayed(run), support.replayed(support.exported(run, Path(folder)))
            assert live["verdict"] in ("same_result", "same_failure", "waits", "goes_on"), live
            assert from_file["verdict"] == live["verdict"] or "secret" in from_file["message"], from_file


def _resume(release, world):
    errors, unfinished = {}, {}

    @contextmanager
    def attempt(name):
        errors.setdefault(name, "")
        try:
            yield
        except Exception:
            errors[name] += traceback.format_exc()

    with attempt("check-flows"):
        _check_flows()
    with attempt("replay"):
        _replay_each()
    for name, check in checks_of(release).items():
        with attempt(name):
            if inspect.isgenerator(rest := check(world)):
                next(rest)
                unfinished[name] = rest
    world.flows.advance("3 days")
    for name, rest in unfinished.items():
        with attempt(name):
            next(rest, None)
    with attempt("replay"):
        _replay_each()
    with attempt("doctor"):
        invariants = importlib.import_module("recovery.base.invariants").INVARIANTS
        breaches = [each.breach for each in invariants if each.rows().exists()]
        assert invariants and not breaches, breaches
    return errors


def main(release):
    folder, teams = Path(os.environ["BIDE_DATA"]), start_teams()
    notes = json.loads((RELEASES / release / "notes.json").read_text())
    _load(release, notes, folder, teams)
    os.environ["UPGRADED"] = "yes"
    with world_at(notes["time"], teams, notes) as world:
        report = {"errors": _resume(release, world), "ledger": sorted(world.ledger.entries)}
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
