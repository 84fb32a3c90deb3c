import socket

import pytest

from recovery.base.conf import Settings
from recovery.transfers.teams import client as client, signatures
from tests.recovery.transfers.world import World
from tests.support.teams import CHUNK, Teams, loopback_only


@pytest.fixture(autouse=True)
def _no_other_host(monkeypatch):
    guard = loopback_only()
    monkeypatch.setattr(socket, "getaddrinfo", guard)
    yield
    assert guard.refused == []


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    servers = Teams(tmp_path_factory.mktemp("teams"))
    yield servers
    servers.close()


@pytest.fixture
def configure():
    """Sets environment variables, for this process and for those that it starts."""
    with pytest.MonkeyPatch.context() as patch:

        def set_all(**variables):
            for name, value in variables.items():
                patch.setenv(name, str(value))
            Settings.get.cache_clear()

        yield set_all
    Settings.get.cache_clear()


@pytest.fixture
def teams(_servers, configure, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "files"
    configure(**_servers.environment, BIDE_TEAMS_CHUNK=CHUNK, BIDE_FILES=settings.MEDIA_ROOT)
    client._application.cache_clear()
    signatures._keys.cache_clear()
    _servers.reset()
    yield _servers
    _servers.release.set()
    assert _servers.violations == []


@pytest.fixture
def world(db, teams, flows):
    return World(teams, flows)
