import os
import socket
from secrets import token_hex

import psycopg
import pytest

from tests.deploy.estate import Estate
from tests.deploy.shop import migrated_shop, shop  # noqa: F401
from tests.recovery.transfers.conftest import _servers, configure, teams  # noqa: F401
from tests.support.api import person, signed_in
from tests.support.managed_redis import managed_redis
from tests.support.teams import loopback_only


@pytest.fixture
def empty_database(postgres):
    """The URL of a new database, beside the test's own."""
    name = f"empty_{token_hex(4)}"
    with psycopg.connect(postgres.url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        yield f"{postgres.url.rpartition('/')[0]}/{name}"
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def managed(tmp_path):
    with managed_redis(tmp_path) as made:
        yield made


@pytest.fixture
def bare_environment(tmp_path):
    """None of this process's settings, and a TMPDIR where no other test's worker keeps its liveness file."""
    ours = (
        "DATABASE_URL",
        "REDIS_URL",
        "SECRET_KEY",
        "DJANGO_",
        "BIDE_",
        "CELERY_",
        "PYTHONDONTWRITEBYTECODE",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {"TMPDIR": str(tmp_path)}


@pytest.fixture
def estate(flows, teams, settings, monkeypatch):  # noqa: F811
    """No worker runs, and no name but loopback's resolves, so no request can lead anywhere."""
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only())
    settings.BIDE_ALLOW_HOSTS = ["127.0.0.1"]
    return Estate(flows, teams)


@pytest.fixture
def root(db):
    return signed_in(person("root", superuser=True))
