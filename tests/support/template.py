"""A migrated database, kept as a dump, so that each test process need not migrate its own."""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import psycopg
from django.apps import apps

from tests.support.cluster import ROOT

CACHE = ROOT / "build/templates"


def _digest(postgres):
    """Of all that shapes the schema: the server, and each installed app's migrations and SQL functions."""
    folders = [Path(app.path) for app in apps.get_app_configs()]
    patterns = ("migrations/*.py", "**/*.sql")
    files = [file for folder in folders for pattern in patterns for file in sorted(folder.glob(pattern))]
    hashed = hashlib.sha256((postgres.data / "PG_VERSION").read_bytes())
    for file in files:
        hashed.update(file.name.encode() + file.read_bytes())
    return hashed.hexdigest()[:16]


def create_migrated(postgres, name):
    url = f"{postgres.url.rpartition('/')[0]}/{name}"
    with psycopg.connect(postgres.url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    CACHE.mkdir(parents=True, exist_ok=True)
    dump = CACHE / f"{_digest(postgres)}.dump"
    with (CACHE / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if dump.exists():
            subprocess.run([postgres.programs / "pg_restore", "-1", "-d", url, dump], check=True)
            return
        given = os.environ | {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "config.settings"}
        migrate = [sys.executable, "-m", "manage", "migrate", "--verbosity=0", "--skip-checks"]
        subprocess.run(migrate, env=given, cwd=ROOT, check=True)
        for stale in CACHE.glob("*.dump"):
            stale.unlink()
        subprocess.run([postgres.programs / "pg_dump", "-Fc", "-f", CACHE / "draft", url], check=True)
        (CACHE / "draft").rename(dump)
