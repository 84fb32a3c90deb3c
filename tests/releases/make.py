"""Makes a release's dump with that release's code: `python -m tests.releases.make FOLDER COMMIT`.

It then resumes the dump with the same code. So every check is known to hold without an upgrade, and the
ledger that it saves, idempotency keys included, is what that release would have done.
"""

import gzip
import importlib
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from uuid import UUID

from bide._local.services import temporary_postgres, temporary_redis
from tests.releases.upgrade import RELEASES, upgrade
from tests.releases.world import HOST, KEPT, ROOT, environment, start_teams, world_at

BEGINS = "2026-03-02T09:00:00+00:00"
PACKAGES = ("bide", "config", "engagement", "humantasks", "recovery", "sync")
# psql's own commands, and a setting that PostgreSQL lacks before 17.
_NOT_PORTABLE = re.compile(r"^(\\(un)?restrict .*|SET transaction_timeout.*)\n", re.MULTILINE)


def park(release):
    """Runs in the release's code."""
    teams = start_teams()
    notes = {"folder": os.environ["BIDE_DATA"], "teams_url": teams.service_url, "runs": {}, "keys": {}}
    with world_at(BEGINS, teams, notes) as world:
        importlib.import_module(f"tests.releases.{release}.park").park(world)
        notes["time"] = world.flows.now.isoformat()
    _save(RELEASES / release, notes)


def _save(target, notes):
    (target / "notes.json").write_text(json.dumps(notes, indent=1, ensure_ascii=False) + "\n")


def _anonymous(data):
    """Tracebacks and launches name this machine. A launch comes back on the loading one, rebooted."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    data = data.replace(boot, str(UUID(int=3)).encode()).replace(sys.prefix.encode(), b"/venv")
    return re.sub(rb"(?<=[\"'])%b(?=[\"':\\])" % re.escape(socket.gethostname().encode()), HOST, data)


def _dump(server, folder, target):
    plain = ["--no-owner", "--no-privileges", "--rows-per-insert=500"]
    dump = subprocess.check_output([server.programs / "pg_dump", *plain, server.url], text=True)
    portable = _anonymous(_NOT_PORTABLE.sub("", dump).encode())
    (target / "dump.sql.gz").write_bytes(gzip.compress(portable, mtime=0))
    with tarfile.open(target / "files.tar.gz", "w:gz") as files:
        for path in sorted(path for name in KEPT for path in (folder / name).rglob("*") if path.is_file()):
            member, data = tarfile.TarInfo(str(path.relative_to(folder))), _anonymous(path.read_bytes())
            member.size = len(data)
            files.addfile(member, io.BytesIO(data))


def make(release, commit, scratch, redis):
    code, before, after = folders = [scratch / name for name in ("code", "before", "after")]
    for folder in folders:
        folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, *PACKAGES], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=code, check=True)
    shutil.copytree(ROOT / "tests", code / "tests")
    made = code / "tests/releases" / release

    with temporary_postgres(fsync="off") as server:
        given = environment(release, before, server.url, redis.url) | {"PYTHONPATH": str(code)}
        script = f"from tests.releases.make import park; park({release!r})"
        subprocess.run([sys.executable, "-c", script], env=given, cwd=code, check=True)
        _dump(server, before, made)
    with temporary_postgres(fsync="off") as server:
        report = upgrade(release, after, server.url, redis.url, code)
    if failed := [f"{name}: {error}" for name, error in report["errors"].items() if error]:
        sys.exit("\n".join([*failed, "These checks fail in the release itself, so nothing was saved."]))

    notes = json.loads((made / "notes.json").read_text())
    _save(made, {"commit": commit, **notes, "ledger": report["ledger"]})
    for name in ("dump.sql.gz", "files.tar.gz", "notes.json"):
        shutil.copy(made / name, RELEASES / release)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="bide-release-") as name, temporary_redis() as server:
        make(*sys.argv[1:], Path(name).resolve(), server)
