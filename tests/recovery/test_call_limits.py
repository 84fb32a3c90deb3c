"""No peer can make an outside call last, or grow, without end."""

import gzip
import socket
import ssl
import sys
import threading

import psutil
import pytest
import requests
import trustme

from recovery.base import commands
from recovery.base.call_limits import AnswerTooLarge, limited
from recovery.base.http import PrivateAddress, limited_session, session_for
from recovery.base.http_adapter import ResponseTooLarge
from tests.support.ledger import eventually
from tests.support.stalling import Peer, Stalling, drip_body, drip_handshake, drip_headers, endless_body

OK = b"HTTP/1.1 200 OK\r\n"
SHORT, LONG = 0.5, 600


def answering(first, then=b""):
    def script(peer):
        peer.read_until(b"\r\n\r\n")
        peer.flood(first, then) if then else peer.send(first)

    return script


def compressed(content):
    body = gzip.compress(content)
    return answering(OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(body) + body)


@pytest.mark.parametrize("script", [drip_headers, drip_body])
def test_an_answer_that_drips_times_out_and_its_socket_is_closed(script):
    with Stalling(script) as server, limited_session(SHORT) as session:
        with pytest.raises(requests.ReadTimeout):
            session.get(server.url)
        eventually(lambda: server.ended)


def test_so_does_one_over_tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Stalling(drip_body, context) as server, pytest.raises(requests.ReadTimeout):
        limited_session(2).get(server.url, verify=str(tmp_path / "ca.pem"))
    assert server.stalled


def test_a_request_that_is_read_slowly_times_out():
    with Stalling(Peer.sip) as server, pytest.raises(requests.ReadTimeout):
        limited_session(SHORT).post(server.url, (b"x" * 65536 for _ in iter(int, 1)))


def test_a_handshake_that_drips_is_a_failure_to_connect():
    with Stalling(drip_handshake) as server, pytest.raises(requests.ConnectTimeout):
        limited_session(SHORT).get(f"https://{server.host}")


@pytest.mark.parametrize("allowed", [[], ["slow.test"]], ids=["filtered", "allowed"])
def test_a_name_that_never_resolves_is_a_failure_to_connect(allowed, settings, monkeypatch):
    def look_up(*_, **__):
        over.wait()
        raise socket.gaierror

    settings.BIDE_ALLOW_HOSTS, over = allowed, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(requests.ConnectTimeout):
        session_for("http://slow.test", SHORT).get("http://slow.test")
    over.set()


@pytest.mark.parametrize(
    "script",
    [
        endless_body,
        compressed(b" " * 2_000_000),
        answering(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 1000),
        answering(OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"Trailer: " + b"x" * 1000 + b"\r\n"),
        answering(b"HTTP/1.1 302 Found\r\nLocation: /\r\n\r\n", b" " * 65536),
    ],
    ids=["endless", "compressed", "interim answers", "trailers", "a redirect's body"],
)
def test_an_answer_over_the_limit_on_size_is_cut_off(script):
    with Stalling(script) as server, pytest.raises(ResponseTooLarge):
        limited_session(LONG).get(server.url)


def test_an_answer_at_the_limit_is_read_whole():
    with Stalling(compressed(b"x" * 5000)) as server:
        assert limited_session(LONG, 5000).get(server.url).content == b"x" * 5000


def test_the_requests_of_a_block_share_its_time():
    with Stalling(drip_headers) as server, limited(SHORT), pytest.raises(requests.Timeout):
        limited_session(LONG).get(server.url)


def test_a_private_address_is_still_refused():
    with Stalling(endless_body) as server, pytest.raises(PrivateAddress):
        session_for(server.url, LONG).get(server.url)
    assert not server.ended


def python(code, seconds=LONG, **options):
    return commands.run_command([sys.executable, "-I", "-S", "-c", code], {}, seconds, **options)


def test_a_command_is_fed_and_read_at_once_and_keeps_the_end_of_its_errors():
    code = "import sys, shutil; shutil.copyfileobj(sys.stdin, sys.stdout); sys.exit('x' * 200_000 + 'end')"
    done = python(code, feed=b"0123456789" * 100_000)
    assert (done.returncode, done.stdout) == (1, b"0123456789" * 100_000)
    assert (len(done.stderr), done.stderr[-4:]) == (64 * 1024, b"end\n")


def test_a_command_that_drips_is_killed_with_its_helpers():
    helpers = set()
    with pytest.raises(TimeoutError):
        commands.run_command(
            ["/bin/sh", "-c", "/bin/sleep 600 & while echo a; do /bin/sleep 0.05; done"],
            {},
            1,
            check=lambda pid: helpers.update(psutil.Process(pid).children()),
        )

    def is_over(helper):
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert helpers and eventually(lambda: all(map(is_over, helpers)))


@pytest.mark.parametrize("stream", [1, 2])
def test_a_command_that_writes_without_end_is_stopped(stream):
    with pytest.raises(AnswerTooLarge):
        python(f"import os\nfor _ in range(1100): os.write({stream}, b'x' * 65536)")
