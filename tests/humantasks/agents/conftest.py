import os
import socket

import pytest

from humantasks.agents import tools
from tests.humantasks.agents.model_server import ModelServer


@pytest.fixture(autouse=True)
def _forget_tools():
    before = {name: dict(found) for name, found in tools.TOOLS.items()}
    yield
    tools.TOOLS.clear()
    tools.TOOLS.update(before)


@pytest.fixture
def ann(api):
    return api("ann", groups=["finance"])


@pytest.fixture
def models(monkeypatch):
    """A model server. The test fails if anything, such as a tracer or a tokenizer, looks up another host."""
    look_up, elsewhere = socket.getaddrinfo, []

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost", None):
            elsewhere.append(host)
            raise socket.gaierror(f"{host} is not on loopback")
        return look_up(host, *args, **kwargs)

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    server = ModelServer().start()
    yield server
    server.stop()
    assert elsewhere == []
