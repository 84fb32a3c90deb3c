import subprocess
import sys
from dataclasses import dataclass

import pytest
from django.core.exceptions import ImproperlyConfigured

from recovery.base.invariants import INVARIANTS
from recovery.runners.sandboxes import RunnerSettings, find_sandbox
from recovery.runners.verdicts import Verdict
from tests.recovery.runners.support import FAMILY, HOLD, STARTED, family, is_alive, starts
from tests.support.sshd import new_key

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA+/"
SSH = {"kind": "ssh", "host": "build.example.com", "user": "ci", "host_key": KEY, "key_file": "key"}


@pytest.mark.slow
def test_a_command_over_ssh_outlives_its_server_and_is_found_again(job, far, sshd, flows, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/in").write_text("it's here")
    script = f"{STARTED}; {HOLD}; cp in out; env | grep -c SSH_"
    one = job(script, sandbox="far", source=tmp_path / "source", files=["out"])
    sshd.stop()
    flows.advance("25s")
    assert one.verdicts == ["awaiting_evidence"] * 3 and one.run.status == "waiting"
    flows.advance("20m")
    assert one.verdicts == ["awaiting_evidence"] * 9 + [Verdict.AMBIGUOUS]
    assert one.run.status == "blocked" and "Connection refused" in one.run.reason

    flows.resolve(one.run, "restart")
    flows.advance("20m")
    assert one.run.status == "blocked" and "could not be stopped" in one.run.reason

    sshd.start()
    flows.resolve(one.run, "look_again")
    assert (one.verdicts[-1], one.run.status) == ("reattach", "waiting")
    result = one.finish()
    assert (result.output, result.files, starts()) == ("0\n", {"out": b"it's here"}, ["start 1"])


def test_a_clean_up_that_gave_up_is_reported_and_can_be_asked_for_again(job, far, sshd, flows, api):
    one = job(f"{FAMILY} sleep 600", sandbox="far")
    pids = family()
    sshd.stop()
    flows.cancel(one.run)
    flows.advance("1h")
    assert one.launch.stop_reason.count("not been cleaned up") == 1 and all(map(is_alive, pids))
    assert any("could not be cleaned up" in each.breach and each.rows().exists() for each in INVARIANTS)

    sshd.start()
    path, admin = f"/launches/{one.launch.id}/clean-up", api("root", role="admin")
    assert (api("ann").post(path).status_code, admin.post(path).status_code) == (403, 200)
    flows.settle()
    assert not any(map(is_alive, pids)) and one.launch.stop_reason == "Its run no longer waits for it."
    assert admin.post(path).status_code == 409


def test_a_host_with_another_key_is_sent_nothing(job, far, settings, folder, tmp_path, flows):
    settings.BIDE_SANDBOXES = {"far": far | {"host_key": new_key(tmp_path / "other")}}
    one = job(STARTED, sandbox="far")
    assert "Host key verification failed" in one.launch.stop_reason and not folder.exists()
    settings.BIDE_SANDBOXES = {"far": far}
    flows.advance("3s")
    assert one.verdicts == ["bootstrap_incomplete"] and one.finish().exit_code == 0


@dataclass
class Chatty:
    folder: str

    def run_python(self, arguments, input, timeout):
        done = subprocess.run([sys.executable, *arguments], input=input, capture_output=True, timeout=timeout)
        return b"Welcome!" + done.stdout


def test_a_sandbox_of_the_users_own(job, folder, settings):
    settings.BIDE_SANDBOXES = {"own": {"kind": f"{__name__}.Chatty", "folder": str(folder)}}
    assert job("echo ${SECRET_KEY:-none}", sandbox="own").finish().output == "none\n"


@pytest.mark.parametrize("written", [f" {KEY} root@build\r\n", f"# build:22 SSH-2.0\n[build]:22 {KEY}\n"])
def test_a_host_key_is_read_as_people_paste_it(settings, written):
    settings.BIDE_SANDBOXES = {"far": SSH | {"kind": "SSH", "port": "22", "host_key": written}}
    assert find_sandbox("far").host_key == KEY


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"host_key": "SHA256:abc"}, "far.host_key: give the public key"),
        ({"host": "-oProxyCommand=x"}, "far.host"),
        ({"hostname": "x"}, "far.hostname"),
        ({"kind": "docker"}, "far: its kind must be"),
        ({"kind": "no.such.Class"}, "far: No module named"),
    ],
)
def test_a_bad_sandbox_is_refused_at_start(changes, complaint):
    with pytest.raises(ImproperlyConfigured, match=f"BIDE_SANDBOXES: {complaint}"):
        RunnerSettings.read(sandboxes={"far": SSH | changes})


def test_sandboxes_that_are_not_json_are_refused_at_start(monkeypatch):
    monkeypatch.setenv("BIDE_SANDBOXES", "{far: 1}")
    with pytest.raises(ImproperlyConfigured, match="BIDE_SANDBOXES: it is not JSON"):
        RunnerSettings.read()
