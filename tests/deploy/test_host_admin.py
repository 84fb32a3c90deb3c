"""Bide's admin beside a project's own, and the checks for names that both have."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.db import connection

import bide
from recovery.models import Membership
from tests.support.cluster import ROOT

pytestmark = pytest.mark.slow
HOME = "/ops/bide/"


@bide.flow
def beside_a_host() -> None:
    bide.ask("Is this page whole?", to="user:root")


class Project:
    def __init__(self, folder, environment):
        self.folder = shutil.copytree(Path(__file__).with_name("guest"), folder / "project")
        self.environment = environment

    def write(self, files):
        """Add each text to the end of its file."""
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.folder / name).open("a") as file:
                file.write(f"{text}\n")

    def run(self, *argv, **given):
        environment = self.environment | {f"HOST_{name.upper()}": value for name, value in given.items()}
        return subprocess.run(
            [sys.executable, *argv],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def visit(self, **given):
        done = self.run("visit.py", **given)
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads(done.stdout.splitlines()[-1])

    def check(self, **given):
        return self.run("-m", "django", "check", **{"bide": "beside", **given}).stderr


@pytest.fixture
def project(tmp_path, bare_environment):
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return Project(
        tmp_path, bare_environment | {"PYTHONPATH": path, "DJANGO_SETTINGS_MODULE": "site_config.settings"}
    )


@pytest.fixture
def live(project, transactional_db, flows, postgres, settings):
    """The project on this test's database, which has a parked run and three people."""
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    User.objects.create_superuser("root")
    for name, role in (("ann", "admin"), ("bob", "member")):
        user = User.objects.create_user(name, password="a password")
        Membership.objects.create(user=user, workspace_id="default", role=role)
    flows.start(beside_a_host)
    project.environment |= {
        "HOST_DATABASE": f"{postgres.url.rpartition('/')[0]}/{connection.settings_dict['NAME']}",
        "PYTHONHASHSEED": "0",  # Unfold writes its classes in the order of a set
        "HOST_BROKER": settings.REDIS_URL,
        "BIDE_ENCRYPTION_KEYS": settings.SECRET_KEY,
    }
    return project


@pytest.mark.parametrize("kind", ["stock", "theme", "overrides", "unfold", "custom", "two-factor"])
def test_the_hosts_admin_stays_as_it_was_and_bides_works_beside_it(live, kind):
    alone, both = live.visit(admin=kind), live.visit(admin=kind, bide="beside")
    for moment in ("before", "after"):  # Bide's pages were opened
        for page, content in alone[moment].items():
            assert both[moment][page] == content, (moment, page)
    assert both["on the host's site"] == ["auth"]
    screens = ["recovery/run/add/", "humantasks/task/", "engagement/rule/add/", "sync/repository/add/"]
    assert {HOME + screen for screen in screens} <= set(both["bide"])
    assert [path for path in both["bide"] if path.endswith("/change/")]
    root = User.objects.get(username="root")
    assert both["links"] == [f"{HOME}recovery/pause/", f"/admin/auth/user/{root.pk}/change/"]
    assert both.get("searches", [True, False]) == [True, False]

    doors, runs = both["doors"], f"{HOME}recovery/run/"
    assert doors["admin"] == [runs, "/admin/login/"]
    assert doors["member"] == [f"{HOME}login/", "/admin/login/"]
    if kind == "two-factor":
        for visitor in ("nobody", "password", "unverified admin", "unverified root"):
            assert doors[visitor] == ["/admin/login/", "/admin/login/"]
    else:
        assert doors["nobody"] == [f"{HOME}login/", "/admin/login/"]
        assert doors["password"] == [runs, "/admin/login/"]


def test_a_project_that_shares_its_unfold_admin_keeps_its_addresses(live):
    seen = live.visit(admin="plain", theme="unfold", bide="shared")
    assert {"/admin/recovery/run/", "/admin/sync/repository/", "/admin/auth/user/"} <= set(seen["bide"])
    assert "Unfinished runs" in seen["before"][""]
    assert seen["links"][0] == "/admin/recovery/pause/"
    assert seen["doors"]["admin"] == ["/admin/login/", "/admin/login/"]


def test_a_project_with_its_own_sync_leaves_bides_out(project, empty_database, settings):
    project.write({"sync/__init__.py": "raise SystemExit('The wrong sync was imported')"})
    done = project.run("without_sync.py", bide="no-sync", database=empty_database, broker=settings.REDIS_URL)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("needs Bide's app `sync`") == 3


SETTINGS, URLS = "site_config/settings.py", "site_config/urls.py"
COMMAND = """
from django.core.management import BaseCommand
class Command(BaseCommand):
    def handle(self, **_): return "the project's"
"""


def test_the_check_names_each_clash(project):
    project.write(
        {
            "desk/management/commands/runs.py": COMMAND,
            "late/__init__.py": "",
            "late/management/commands/prune.py": COMMAND,
            "desk/templatetags/bide_admin.py": "from django.template import Library\nregister = Library()",
            "desk/tasks.py": "from celery import shared_task\nshared_task(name='bide.prune')(print)",
            "desk/models.py": (
                "from django.db import models\nclass Run(models.Model):\n"
                "    by = models.ForeignKey('auth.User', models.CASCADE, related_name='bide_memberships')\n"
                "    class Meta: db_table = 'bide_run'"
            ),
            "sync/jobs.py": "",
            SETTINGS: "INSTALLED_APPS += ['late']",
            URLS: (
                "urlpatterns.insert(0, path('metrics', lambda request: None))\n"
                "urlpatterns.append(path('api/v1/orders/<int:id>', lambda request, id: None))\n"
                "urlpatterns.append(path('post/', include(([path('', lambda request: None)], 'inbox'))))"
            ),
        }
    )
    said = project.check()
    for words in (
        "The command `runs` of desk hides Bide's",
        "Bide's command `prune` hides that of late",
        "template tag library `bide_admin`",
        "Celery task bide.prune",
        "The table bide_run of desk.Run",
        "Bide adds `bide_memberships` to the user model",
        "Bide's package `sync` hides",
        "The project's routes hide Bide's /metrics.",
        "Bide's routes hide the project's /api/v1/orders/1.",
        "URL namespace `inbox`",
    ):
        assert words in said, said
    assert "bide runs" in project.run("-m", "django", "bide", "runs", "--help", bide="beside").stdout


@pytest.mark.parametrize(
    ("files", "given", "words"),
    [
        ({"recovery/__init__.py": ""}, {}, "hides Bide's package `recovery`"),
        ({"engagement.py": ""}, {}, "hides Bide's package `engagement`"),
        ({"bide/__init__.py": "def install(app): pass"}, {"bide": "shared"}, "hides Bide's package `bide`"),
        (
            {"desk/engagement/__init__.py": "", SETTINGS: "INSTALLED_APPS += ['desk.engagement']"},
            {},
            "desk.engagement has the label `engagement`",
        ),
        ({SETTINGS: "INSTALLED_APPS.remove('recovery')"}, {}, "needs recovery in INSTALLED_APPS"),
        ({URLS: "del urlpatterns[0]"}, {}, "bide.W040"),
        ({}, {"admin": "theme", "bide": "shared"}, "bide.E041"),
        ({URLS: "urlpatterns[0] = path('x/', include(([urlpatterns[0]], 'x')))"}, {}, "bide.E042"),
        ({URLS: "urlpatterns.reverse()"}, {"admin": "custom"}, "bide.E043"),
        ({URLS: "del urlpatterns[-1]"}, {}, "bide.E046"),
        ({"desk/admin.py": "from recovery.models import Run\nsite.register(Run)"}, {}, "bide.W047"),
        ({"desk/admin.py": "site.login_form = CodeForm"}, {}, "bide.W044"),
        ({"django_otp/__init__.py": "", SETTINGS: "INSTALLED_APPS += ['django_otp']"}, {}, "bide.W045"),
    ],
)
def test_a_set_up_that_cannot_work_is_explained(project, files, given, words):
    project.write(files)
    if "bide/__init__.py" in files:
        project.write({"bide/admin.py": "UNFOLD = {}"})
    assert words in project.check(**given)
