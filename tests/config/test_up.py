"""`bide up`, in a folder of the user's own, as a newcomer would use it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import httpx
import psutil
import psycopg
import pytest
import redis
from django.contrib.auth.models import User
from dotenv import dotenv_values

from bide._local import programs
from bide._local.processes import free_port, kill_all
from config.local import first_start
from config.local.stack import Stack
from config.management.commands import up
from recovery.auth.access import new_key, revoke_keys
from recovery.models import ApiKey
from tests.support.browser import sign_in
from tests.support.ledger import eventually

ROOT = Path(__file__).parents[2]
BIDE = Path(sys.executable).with_name("bide")
OWN = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "DJANGO_")
# Slow to import, and there only for Bide's own tests.
NOT_A_USERS = ("schemathesis", "langsmith_plugin", "huggingface_hub", "hypothesispytest", "xdist")


def readme_example(starting):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    return next(block for block in blocks if starting in block)


class Newcomer:
    def __init__(self, folder):
        self.folder, self.port, self.family = folder, free_port(), set()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(OWN)}
        self.environment["PYTHONDONTWRITEBYTECODE"] = ""
        (folder / "shop.py").write_text(readme_example("@bide.flow"))

    def run(self, *argv):
        return subprocess.run(argv, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    def up(self, **environment):
        log = self.folder / "up.log"
        with log.open("w") as output:
            self.process = psutil.Popen(
                [BIDE, "up", "--flows", "shop", "--port", str(self.port)],
                cwd=self.folder,
                env=self.environment | environment,
                stdout=output,
                stderr=output,
            )
        self.family.add(self.process)
        eventually(lambda: "Ctrl-C" in log.read_text() or self.process.poll() is not None, 400)
        assert "Bide is up" in log.read_text(), log.read_text()
        self.family |= set(self.process.children(recursive=True))
        self.url, self.password, key = re.findall(r"(?:Address|Password|API key) +(\S+)", log.read_text())
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {key}"}, timeout=90
        )
        self.saved = dotenv_values(self.folder / ".bide/env")

    def survivors(self):
        found = []
        for process in self.family:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found


@pytest.fixture
def newcomer():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o711)
        user = Newcomer(Path(name))
        yield user
        for process in user.survivors():
            with suppress(psutil.Error):
                user.family |= set(process.children(recursive=True))
        kill_all(list(user.family))


@pytest.mark.slow
def test_the_readme_refund_survives_the_death_of_every_process(newcomer, cluster, page):
    """One story, since each `up` starts seven interpreters."""
    newcomer.up(DATABASE_URL=cluster.database_url, REDIS_URL=cluster.redis.url)
    assert not {"postgres", "redis-server"} & {process.name() for process in newcomer.survivors()}
    script = "import bide, shop; print(bide.start(shop.refund, {'order': 'B-2'}).id)"
    run = newcomer.run(sys.executable, "-c", script).stdout.strip()
    eventually(lambda: newcomer.api.get(f"/runs/{run}").json()["status"] == "waiting")
    assert (newcomer.folder / ".bide/up.lock").read_text() == f"{newcomer.process.pid}\n"
    newcomer.process.kill()
    newcomer.process.wait()
    orphans = set(newcomer.survivors())
    assert orphans

    (newcomer.folder / "config.py").write_text("raise RuntimeError('the user has a config of their own')")
    newcomer.up()
    assert not orphans & set(newcomer.survivors())
    run = newcomer.api.post("/runs", json={"flow": "refund", "input": {"order": "A-17"}}).json()["id"]
    eventually(lambda: newcomer.api.get(f"/runs/{run}").json()["status"] == "waiting")
    assert "Another `bide up`" in newcomer.run(BIDE, "up").stderr
    assert re.fullmatch(r"bide_\S+\n", newcomer.run(BIDE, "apikey", "ann", "--group", "finance").stdout)
    assert (newcomer.folder / ".bide/secrets").stat().st_mode & 0o077 == 0
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(newcomer.saved["DATABASE_URL"], password="a guess")
    listening = {
        c.laddr.ip for p in newcomer.survivors() for c in p.net_connections() if c.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}

    redis.Redis.from_url(newcomer.saved["REDIS_URL"]).flushall()
    password = newcomer.password
    kill_all([newcomer.process, *newcomer.process.children(recursive=True)])
    newcomer.up()
    page.goto(f"{newcomer.url}/inbox/")
    sign_in(page, "admin", password)
    page.get_by_role("link", name="Refund 120.00 for A-17?").click()
    page.get_by_role("button", name="Approve").click()
    assert newcomer.api.get(f"/runs/{run}?wait=60").json()["result"] == "paid 120.00 for A-17"

    newcomer.process.send_signal(signal.SIGINT)
    assert newcomer.process.wait(90) == 0
    eventually(lambda: not newcomer.survivors(), 10)


FAILING = """
import bide

@bide.step(retries=0)
def quote(order: str) -> int:
    print("looking up", order)
    return {}[order]

@bide.flow
def refund(order: str) -> int:
    return quote(order)
"""


def test_a_failing_step_shows_its_output_and_traceback_in_the_terminal(newcomer, cluster):
    (newcomer.folder / "shop.py").write_text(FAILING)
    newcomer.up(DATABASE_URL=cluster.database_url, REDIS_URL=cluster.redis.url)
    shown = newcomer.run(BIDE, "runs", "start", "refund", '{"order": "A-17"}', "--wait", "90s").stdout
    for text in (shown, (newcomer.folder / "up.log").read_text()):
        for part in ("looking up A-17", 'shop.py", line 7, in quote', "return {}[order]", "KeyError: 'A-17'"):
            assert part in text


def test_a_module_that_is_not_there_is_named(newcomer, cluster):
    newcomer.environment |= {"DATABASE_URL": cluster.database_url, "REDIS_URL": cluster.redis.url}
    refused = newcomer.run(BIDE, "up", "--flows", "shpo", "--port", str(newcomer.port))
    assert refused.returncode == 1
    assert "BIDE_FLOWS names shpo, but there is no such module" in refused.stderr
    assert "Traceback" not in refused.stderr


@pytest.mark.slow
def test_a_users_pytest_needs_no_settings_redis_or_worker(newcomer):
    (newcomer.folder / "test_shop.py").write_text(readme_example("def test_"))
    done = newcomer.run(sys.executable, "-m", "pytest", "-q", *(f"-pno:{name}" for name in NOT_A_USERS))
    assert "2 passed" in done.stdout, done.stdout


def test_with_no_installer_the_command_to_run_is_printed(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "home", lambda: tmp_path)
    with pytest.raises(programs.SetUpError, match=r"Run `.*install redis"):
        programs.REDIS.find()
    assert "Redis is not on this machine" in capsys.readouterr().err


def test_a_key_that_no_longer_works_is_not_printed_or_revived(db, monkeypatch, tmp_path, capsys):
    stack = Stack(tmp_path, 8000, {"BIDE_URL": "http://127.0.0.1:8000"})
    key = stack.remember("API_KEY", new_key())
    stack.remember("ADMIN_PASSWORD", "a password")

    def in_this_process(command, env, **_):
        with mock.patch.dict(os.environ, env):
            return subprocess.CompletedProcess(command, first_start.main())

    monkeypatch.setattr(up.subprocess, "run", in_this_process)
    monkeypatch.setattr(first_start, "call_command", mock.Mock())  # the database is migrated
    monkeypatch.setattr(first_start.django, "setup", mock.Mock())

    def welcome():
        command = up.Command()
        command._welcome(stack, command._prepare(stack), demo=True)
        return capsys.readouterr().out

    assert key in welcome()
    assert key in welcome()
    revoke_keys(ApiKey.objects.all())
    assert key not in (printed := welcome())
    assert "`bide apikey admin` prints a new one" in printed
    User.objects.create(username="ann")
    User.objects.get(username="admin").delete()
    assert key not in welcome()
    assert not ApiKey.objects.exists()
