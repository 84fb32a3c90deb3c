"""Finding PostgreSQL and Redis on this machine, and installing them where they are missing."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


class SetUpError(Exception):
    """Its message says what to do."""


def is_root() -> bool:
    return os.geteuid() == 0


def home() -> Path:
    """For root it is outside /root, which `nobody` cannot enter."""
    return Path("/var/lib/bide") if is_root() else Path.home() / ".local/share/bide"


@dataclass(frozen=True)
class Program:
    title: str
    binary: str
    folders: tuple[str, ...]  # where packages put it off PATH
    conda: str
    apt: str
    brew: str

    @property
    def prefix(self) -> Path:
        return home() / "programs" / self.conda

    def candidates(self) -> list[Path]:
        """PATH first, then the newest version."""
        on_path = shutil.which(self.binary)
        elsewhere = [
            found
            for folder in (*self.folders, str(self.prefix / "bin"))
            for found in sorted(glob.glob(f"{folder}/{self.binary}"), key=_numbers, reverse=True)
        ]
        return [Path(found).resolve() for found in ([on_path] if on_path else []) + elsewhere]

    def find(self) -> Path:
        if not self.candidates():
            self.install()
        return self.candidates()[0]

    def install(self) -> None:
        print(f"{self.title} is not on this machine. Installing it.", file=sys.stderr)
        for commands in self._installers():
            if all(_run(command) for command in commands) and self.candidates():
                return
        advice = (
            f"brew install {self.brew}" if sys.platform == "darwin" else f"sudo apt-get install {self.apt}"
        )
        raise SetUpError(f"{self.title} could not be installed. Run `{advice}`, then try again.")

    def _installers(self) -> list[list[list[str]]]:
        create = ["create", "-qy", "-p", str(self.prefix), "--override-channels", "-c", "conda-forge"]
        sudo = [] if is_root() else ["sudo"] if sys.stdin.isatty() else ["sudo", "-n"]
        ways = {
            **{tool: [[tool, *create, self.conda]] for tool in ("micromamba", "conda") if self.conda},
            "apt-get": [
                [*sudo, "apt-get", "update", "-qq"],
                [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qqy", self.apt],
            ],
            "brew": [["brew", "install", self.brew]],
        }
        return [commands for tool, commands in ways.items() if shutil.which(tool)]


def _run(command: list[str]) -> bool:
    print(f"  {shlex.join(command)}", file=sys.stderr)
    return (
        bool(shutil.which(command[0])) and subprocess.run(command, stdout=sys.stderr.fileno()).returncode == 0
    )


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]


POSTGRES = Program(
    "PostgreSQL",
    "postgres",
    (
        "/usr/lib/postgresql/*/bin",
        "/usr/pgsql-*/bin",
        "/opt/homebrew/opt/postgresql*/bin",
        "/usr/local/opt/postgresql*/bin",
    ),
    conda="postgresql",
    apt="postgresql",
    brew="postgresql@17",
)
REDIS = Program("Redis", "redis-server", (), conda="redis-server", apt="redis-server", brew="redis")
