"""Git and embedding servers that drip or flood."""

import os
import socket
import threading

import pytest

from recovery.base import git_limits
from sync.failures import ProviderFailed
from sync.git import remote
from sync.index.provider import embed
from tests.support.stalling import Stalling, drip_body, drip_headers, endless_body

REVISION = b"1" * 40
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    ("script", "seconds", "cause"),
    [(drip_headers, 0.5, "in time"), (drip_body, 0.5, "in time"), (endless_body, 600, "more than 64 MiB")],
)
def test_an_embedding_provider_cannot_hold_a_call(settings, script, seconds, cause):
    with Stalling(script) as server:
        settings.BIDE_EMBEDDINGS_URL, settings.BIDE_EMBEDDINGS_MODEL = server.url, "first"
        with pytest.raises(ProviderFailed, match=cause):
            embed(["text"], None, timeout=seconds)


def test_a_git_server_that_drips_is_given_up(https, track, monkeypatch):
    monkeypatch.setattr(remote, "_LISTING_SECONDS", 1)
    with Stalling(drip_body, https.tls) as server:
        assert "listed no branches in 1 s" in track(f"{server.url}/a").stop_reason


def test_a_git_host_that_never_resolves_is_given_up(track, monkeypatch):
    def look_up(*_, **__):
        over.wait()
        raise socket.gaierror

    over = threading.Event()
    monkeypatch.setattr(remote, "_LISTING_SECONDS", 0.2)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert "does not resolve" in track("https://slow.test/a").stop_reason
    over.set()


def test_a_fetch_over_the_limit_is_stopped_and_passes_once_that_is_raised(origin, https, track, settings):
    origin.commit({"noise": os.urandom(4 * 1024**2), "a": "needle"})
    settings.BIDE_SYNC_MAX_FETCH, https.stalls = "1MiB", True
    repo = track(https.url(origin))
    assert "sent more than 1 MiB, the limit of BIDE_SYNC_MAX_FETCH" in repo.stop_reason
    settings.BIDE_SYNC_MAX_FETCH, https.stalls = "8MiB", False
    repo.sync()
    assert repo.find("needle") == ["a"]


def test_so_is_one_from_a_server_of_plain_files(https, track, settings):
    def serve(peer):
        path = peer.read_until(b"\r\n\r\n").split()[1]
        files = {
            b"/a/info/refs": REVISION + b"\trefs/heads/main\n",
            b"/a/HEAD": b"ref: refs/heads/main\n",
            b"/a/objects/info/packs": b"P pack-" + REVISION + b".pack\n",
        }
        if path.endswith(b".idx"):
            peer.drip(OK + b"\r\n" + b"x" * 2 * 1024**2)
        body = files.get(path.partition(b"?")[0], b"")
        head = OK if body else b"HTTP/1.1 404 Not Found\r\n"
        peer.send(head + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(body) + body)

    settings.BIDE_SYNC_MAX_FETCH = "1MiB"
    with Stalling(serve, https.tls) as server:
        assert "sent more than 1 MiB" in track(f"{server.url}/a").stop_reason


def test_a_server_that_fills_gits_memory_is_given_up(https, track, monkeypatch):
    def list_without_end(peer):
        peer.read_until(b"\r\n\r\n")
        peer.drip(OK + b"\r\n", b"x" * 1024**2)

    monkeypatch.setattr(git_limits, "MOST_MEMORY", 40 * 1024**2)
    with Stalling(list_without_end, https.tls) as server:
        assert "more than 40 MiB of memory" in track(f"{server.url}/a").stop_reason
