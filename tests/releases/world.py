"""What surrounds a release's runs: a folder, a mailbox, a Teams stand-in, a git repository and an API."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import django
import time_machine
from django.core import mail
from django.core.management import call_command
from django.test import Client
from django.test.utils import setup_test_environment

from bide.testing import Harness, Started
from tests.support.ledger import ledger
from tests.support.teams import Teams

ROOT = Path(__file__).parents[2]
HOST = b"the-host-of-the-dump"  # stands for the name of whichever machine loads it
KEPT = ("files", "launches")  # the folders that outlive an upgrade, beside the database


def environment(release, folder, database_url, redis_url):
    """For the process that parks or resumes a release's runs."""
    for name in (*KEPT, "ledger", "origins"):
        (folder / name).mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BIDE_")}
    return inherited | {
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "DATABASE_URL": database_url,
        "REDIS_URL": redis_url,
        "EMAIL_URL": "",
        "SECRET_KEY": "only-for-the-dumps-of-releases-and-long-enough",
        "BIDE_FLOWS": f"tests.releases.{release}.flows",
        "BIDE_DATA": str(folder),
        "BIDE_LOG_LEVEL": "ERROR",
        "BIDE_SANDBOXES": f'{{"local": {{"kind": "local", "folder": "{folder}/launches"}}}}',
        "BIDE_SYNC_LOCAL_ROOTS": str(folder / "origins"),
        "LEDGER": str(folder / "ledger"),
        "PYTHONDONTWRITEBYTECODE": "",
    }


def start_teams():
    teams = Teams(Path(os.environ["BIDE_DATA"]))
    teams.app_id, teams.tenant = str(UUID(int=1)), str(UUID(int=2))
    os.environ.update(teams.environment)
    return teams


@contextmanager
def world_at(moment, teams, notes):
    """Sets Django up and migrates, with the clock at `moment`."""
    with time_machine.travel(datetime.fromisoformat(moment).astimezone(UTC)), socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # and never listens, so a runner's reports reach nobody
        os.environ["BIDE_URL"] = f"http://127.0.0.1:{held.getsockname()[1]}"
        django.setup()
        setup_test_environment()
        call_command("migrate", verbosity=0, skip_checks=True)
        with Harness() as flows:
            yield World(flows, teams, notes)


class World:
    """`notes` is what parking tells resuming: ids, API keys and links."""

    def __init__(self, flows, teams, notes):
        self.flows, self.teams, self.notes = flows, teams, notes
        self.folder, self.ledger, self.visitor = Path(os.environ["BIDE_DATA"]), ledger, Client()

    def run(self, name):
        return Started(UUID(self.notes["runs"][name]))

    def api(self, method, path, body=None, by="root"):
        """The answer of a request that must succeed."""
        headers = {"Authorization": f"Bearer {self.notes['keys'][by]}"}
        send = getattr(Client(headers=headers), method.lower())
        response = send(f"/api/v1{path}", body or {}, content_type="application/json")
        assert response.status_code < 300, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    def mail(self, subject):
        return [message for message in mail.outbox if subject in message.subject]

    def link(self, subject):
        """The path of the link in the first mail with this in its subject."""
        return re.search(r"^https?://[^/]+(\S+)", self.mail(subject)[0].body, re.MULTILINE)[1]

    def commit(self, text):
        """Add to the repository `handbook`. The same texts in the same order give the same revisions."""
        origin = self.folder / "origins/handbook"
        origin.mkdir(exist_ok=True)
        (origin / "handbook.md").write_text(text)
        who = {"NAME": "test", "EMAIL": "test@example.com", "DATE": "2026-01-01T00:00:00Z"}
        given = {f"GIT_{role}_{part}": who[part] for role in ("AUTHOR", "COMMITTER") for part in who}
        given |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        init = "-c init.defaultBranch=main init -q --template="
        for command in (init, "add -A", "commit -qm change", "rev-parse HEAD"):
            printed = subprocess.check_output(["git", *command.split()], cwd=origin, env=given, text=True)
        return printed.strip()
