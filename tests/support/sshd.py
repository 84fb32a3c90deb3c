"""A private OpenSSH server on loopback, which lets the current user in with one throwaway key.

Import the `sshd` fixture into a conftest.py, or enter `Sshd(folder)` yourself.
"""

import getpass
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from bide._local.processes import Process, free_port, kill_all
from bide._local.programs import Program, is_root

SSHD = Program("OpenSSH's server", "sshd", ("/usr/sbin",), conda="", apt="openssh-server", brew="openssh")


def new_key(file):
    """Writes the private key, and returns the public one as `TYPE BASE64`."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", file], check=True)
    return Path(f"{file}.pub").read_text().strip()


class Sshd:
    host = "127.0.0.1"

    def __init__(self, folder):
        self.port, self.user = free_port(), getpass.getuser()
        self.key_file, self.known_hosts = folder / "client", folder / "known_hosts"
        self.host_key = new_key(folder / "host")
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {self.host_key}\n")
        (folder / "authorized_keys").write_text(new_key(self.key_file) + "\n")
        options = {
            "ListenAddress": f"{self.host}:{self.port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "authorized_keys",
            "AuthenticationMethods": "publickey",
            "KexAlgorithms": "curve25519-sha256",  # the default costs several times the CPU
            "MaxStartups": 100,
            "PidFile": "none",
            "StrictModes": "no",  # /tmp is writable by everyone
            "PermitUserRC": "no",
            "SetEnv": f"HOME={folder}",  # so that the user's own start-up files are not run
        }
        (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in options.items()))
        self.process = Process("sshd", folder, [SSHD.find(), "-D", "-e", "-f", folder / "sshd_config"])

    def url(self, path):
        return f"ssh://{self.user}@{self.host}:{self.port}{path}"

    def start(self):
        if is_root():
            Path("/run/sshd").mkdir(0o755, exist_ok=True)  # its privilege separation folder
        self.process.start(self._answers)

    def stop(self):
        """Open connections end too. `start` brings it back with the same port and keys."""
        if self.process.running:
            kill_all(psutil.Process(self.process.pid).children())
        self.process.kill()

    def _answers(self):
        with suppress(OSError), socket.create_connection((self.host, self.port), 5) as probe:
            return probe.recv(4) == b"SSH-"
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@pytest.fixture
def sshd(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server
