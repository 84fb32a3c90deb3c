"""A copy of the project in tests/deploy/host, with its own database and Redis, to change and to run."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_hex
from textwrap import dedent

import psycopg
import pytest

from bide._local.processes import Process
from bide._local.services import temporary_redis
from tests.support.cluster import ROOT
from tests.support.ledger import eventually

PRELUDE = """
import django
django.setup()
import bide
from shop import flows, payments
"""


class Shop:
    def __init__(self, folder, database, broker, environment):
        self.folder, self.database, self.broker, self.stack = folder, database, broker, ExitStack()
        self.environment = environment | {
            "PYTHONPATH": f"{folder}:{ROOT}",
            "DJANGO_SETTINGS_MODULE": "config.settings",
            "SHOP_DATABASE": database,
            "SHOP_BROKER": broker,
            "SHOP_CERTIFICATES": "{}",
            "SHOP_BROKER_OPTIONS": "{}",
        }
        self.processes = []

    def add(self, file, text):
        with (self.folder / file).open("a") as opened:
            opened.write(f"\n{dedent(text)}\n")

    def configure(self, text):
        self.add("config/settings.py", text)

    def attempt(self, *arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=300,
        )

    def run(self, code):
        done = self.attempt("-c", PRELUDE + dedent(code))
        assert done.returncode == 0, done.stdout + self.logs()
        return done.stdout

    def start(self, *arguments):
        name, argv = f"process-{len(self.processes)}", [sys.executable, "-m", *arguments]
        process = Process(name, self.folder, argv, cwd=self.folder, env=self.environment)
        self.stack.callback(process.kill)
        self.processes.append(process)
        process.start()
        return process

    def worker(self, *arguments, app="config"):
        return self.start("celery", "-A", app, "worker", "--without-mingle", *arguments)

    def logs(self):
        return "\n".join(process.log.read_text()[-4000:] for process in self.processes)

    def query(self, sql):
        with psycopg.connect(self.database) as connection:
            return [row[0] for row in connection.execute(sql)]

    def notes(self, beginning):
        return [one for one in self.query("SELECT shipped_by FROM shop_order") if one.startswith(beginning)]

    def wait_for(self, condition):
        def look():
            assert all(process.running for process in self.processes), self.logs()
            return condition()

        return eventually(look)


@contextmanager
def _database(postgres, template="template1"):
    name = f"shop_{token_hex(4)}"

    def execute(statement):
        """On a new connection, since a test in between may have crashed the server."""
        with psycopg.connect(postgres.url, autocommit=True) as server:
            server.execute(statement)

    execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield f"{postgres.url.rpartition('/')[0]}/{name}"
    finally:
        execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def migrated_shop(postgres, tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("host"), tmp_path_factory.mktemp("host") / "shop")
    with _database(postgres) as database:
        shop = Shop(folder, database, "redis://unused.invalid", {})
        shop.configure("CELERY_BROKER_USE_SSL = None\nBIDE_FLOWS += ['shop.payments']")
        shop.run("""
            from django.core.management import call_command
            call_command("makemigrations", "shop")
            call_command("migrate")
        """)
        yield shop


@pytest.fixture
def shop(migrated_shop, postgres, bare_environment, tmp_path):
    folder = shutil.copytree(migrated_shop.folder, tmp_path / "shop")
    with _database(postgres, migrated_shop.database.rpartition("/")[2]) as url, temporary_redis() as redis:
        made = Shop(folder, url, redis.url, bare_environment)
        with made.stack:
            yield made
