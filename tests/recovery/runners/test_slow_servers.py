"""A sandbox, a source's server or Bide's own address that drips or floods."""

import os
import urllib.request

import pytest
import trustme

import bide
from recovery.deadlines import bulkheads
from recovery.runners import sandbox_client, sources
from recovery.runners.claims import RECONCILE
from recovery.runners.public import LaunchFailed, SandboxUnreachable
from recovery.runners.remote import reporter
from recovery.runners.sandboxes import Local
from tests.recovery.runners.support import STARTED
from tests.support.stalling import Stalling, drip_body, endless_body
from tests.sync.origins import GitServer, Origin


def test_a_sandbox_whose_ssh_server_drips_is_unreachable(job, far, settings, monkeypatch):
    monkeypatch.setattr(sandbox_client, "_QUICK_SECONDS", 1)
    with Stalling(lambda peer: peer.drip(b"", b"Welcome\r\n")) as server:
        settings.BIDE_SANDBOXES = {"far": far | {"port": server.port}}
        one = job(STARTED, sandbox="far")
    assert "did not answer within 1 s" in one.launch.stop_reason
    assert bulkheads.admission(RECONCILE.name).reserve_of(str(one.launch.id)) == "far"


def test_so_is_one_that_floods():
    with pytest.raises(SandboxUnreachable, match="64 MiB"):
        Local().run_python(["-c", "for _ in range(70): print('x' * 2**20)"], b"", 600)


def test_a_source_whose_server_drips_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SNAPSHOT_SECONDS", 1.5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Stalling(drip_body) as server, pytest.raises(LaunchFailed, match="with git took over"):
        sources.check_out(bide.GitRevision(f"{server.url}/a", "main"), tmp_path, lambda: None)


def test_a_source_that_is_too_large_is_given_up(tmp_path, monkeypatch):
    authority, origin = trustme.CA(), Origin(tmp_path / "origin")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    origin.commit({"noise": os.urandom(4 * 1024**2)})
    monkeypatch.setattr(sources, "MAX_FETCH_BYTES", 1024**2)
    monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = GitServer(tmp_path, authority).start()
    server.stalls = True
    (tmp_path / "copy").mkdir()
    with pytest.raises(LaunchFailed, match="sent more than 1 MiB"):
        sources.check_out(bide.GitRevision(server.url(origin), "main"), tmp_path / "copy", lambda: None)
    server.stop()


@pytest.mark.parametrize(("script", "seconds", "size"), [(drip_body, 0.3, 0), (endless_body, 600, 1024**2)])
def test_a_runners_report_is_limited_too(monkeypatch, script, seconds, size):
    monkeypatch.setattr(reporter, "_REPORT_SECONDS", seconds)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Stalling(script) as server:
        assert len(reporter._post(urllib.request.Request(server.url, b"{}"))) == size
