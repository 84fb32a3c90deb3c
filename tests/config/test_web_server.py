"""How the web server of `bide up --reload` stops."""

import http.client
import socket
import threading

import pytest
import uvicorn

from config.local import web_server
from tests.support.ledger import eventually


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


@pytest.fixture
def server():
    listener = socket.create_server(("127.0.0.1", 0))
    running = web_server.WebServer(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    running.address = listener.getsockname()
    running.thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
    running.thread.start()
    eventually(lambda: running.started)
    yield running
    running.should_exit = True
    running.thread.join(60)
    assert not running.thread.is_alive()


def connected(server):
    known = len(server.server_state.connections)
    client = http.client.HTTPConnection(*server.address, timeout=60)
    client.connect()
    eventually(lambda: len(server.server_state.connections) > known)
    return client


def status(client):
    client.request("GET", "/")
    with client.getresponse() as reply:
        return reply.status


def test_a_connection_accepted_before_the_stop_is_answered_and_a_used_one_is_closed(server, monkeypatch):
    monkeypatch.setattr(web_server, "_FIRST_REQUEST", 600)
    used, unused = connected(server), connected(server)
    assert status(used) == 200
    server.should_exit = True
    assert used.sock.recv(1) == b""
    assert status(unused) == 200
    used.close()
    unused.close()


def test_a_connection_that_never_sends_does_not_keep_the_server(server, monkeypatch):
    monkeypatch.setattr(web_server, "_FIRST_REQUEST", 0.2)
    silent = connected(server)
    server.should_exit = True
    assert silent.sock.recv(1) == b""
    silent.close()
