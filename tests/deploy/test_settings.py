import re
import subprocess
import sys
from datetime import timedelta
from secrets import token_hex

import django
import pytest
from django.db import connection
from pydantic import HttpUrl

from bide._local.processes import free_port
from config import cli
from config.apps import check_secrets
from config.auth.security import security_settings
from recovery.models import Workspace
from recovery.observability import system_checks
from tests.support.cluster import ROOT


@pytest.mark.slow
def test_check_deploy_is_clean_and_a_placeholder_stops_a_process(bare_environment):
    production = bare_environment | {
        "BIDE_URL": "https://bide.example",
        "DATABASE_URL": "postgres://bide@127.0.0.1:1/bide",
        "REDIS_URL": "redis://127.0.0.1:1",
    }

    def run(secret, *command):
        environment = production | {"SECRET_KEY": secret}
        return subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, text=True
        )

    checked = run(token_hex(32), "manage.py", "check", "--deploy")
    assert checked.stdout == "System check identified no issues (0 silenced).\n", checked.stderr
    refused = run("change-me", "-c", "import config.asgi")
    assert refused.returncode
    assert "SECRET_KEY is a placeholder" in refused.stderr


@pytest.mark.parametrize("argv", [["migrate"], ["runs", "list"]])
def test_a_database_that_is_away_is_one_line(argv, transactional_db, monkeypatch, capsys):
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "PORT", free_port())
    monkeypatch.setattr(sys, "argv", ["bide", *argv])
    monkeypatch.setattr(django, "setup", lambda: None)  # it would send the logs to this test's stderr
    with pytest.raises(SystemExit) as stop:
        cli.main()
    monkeypatch.undo()
    said = f"{stop.value} {capsys.readouterr().err}"
    assert re.search(r"PostgreSQL does not answer .*refused.* Check DATABASE_URL", said)
    assert connection.settings_dict["PASSWORD"] not in said


@pytest.mark.parametrize(
    ("secret", "url", "fault"),
    [
        ("CHANGEME", "http://localhost", "placeholder"),
        ("django-insecure-" + "k3j4" * 12, "http://localhost", "placeholder"),
        ("your-secret-key-here", "http://localhost", "placeholder"),
        ("<generate one>", "http://localhost", "placeholder"),
        ("${SECRET_KEY}", "http://localhost", "placeholder"),
        ("secret", "http://localhost", "placeholder"),
        ("x" * 64, "https://bide.example", "placeholder"),
        ("k3j4h5g6", "https://bide.example", "shorter than 32"),
        ("k3j4h5g6", "http://localhost", None),
        ("$" + "0123456789abcdef" * 4, "https://bide.example", None),
    ],
)
def test_which_secrets_are_refused(secret, url, fault, settings, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", secret)
    settings.BIDE_URL, settings.BIDE_ENCRYPTION_KEYS = url, [secret, "changeme"]
    assert [fault in error.msg for error in check_secrets()] == ([True, True] if fault else [])


def test_behind_a_tls_proxy_plain_http_is_sent_to_the_public_address(client, settings, db):
    for name, value in security_settings(HttpUrl("https://bide.example"), timedelta(days=1)).items():
        setattr(settings, name, value)
    assert (
        client.get("/inbox/login/", HTTP_HOST="localhost")["Location"] == "https://bide.example/inbox/login/"
    )
    page = client.get("/inbox/login/", HTTP_HOST="bide.example", HTTP_X_FORWARDED_PROTO="https")
    assert page["Strict-Transport-Security"].startswith("max-age=86400")
    assert page.cookies["csrftoken"]["secure"]


def test_a_user_model_that_assignees_cannot_be_found_in_is_refused(monkeypatch):
    assert system_checks.check_user_model() == []
    monkeypatch.setattr(system_checks, "get_user_model", lambda: Workspace)
    assert "the field is_active" in system_checks.check_user_model()[1].msg


def test_a_placeholder_stops_a_worker_which_loads_no_route_to_find_it(bare_environment):
    nowhere = {"DATABASE_URL": "postgres://bide@127.0.0.1:1/bide", "REDIS_URL": "redis://127.0.0.1:1"}
    argv = [sys.executable, "-v", "-m", "celery", "-A", "config", "worker"]
    environment = bare_environment | nowhere | {"SECRET_KEY": "change-me"}
    refused = subprocess.run(argv, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert refused.returncode
    assert "SECRET_KEY is a placeholder" in refused.stderr
    imported = set(re.findall(r"^import '(\S+)'", refused.stderr, re.M))
    assert imported & {"config.celery", "config.urls", "mcp", "msal"} == {"config.celery"}
