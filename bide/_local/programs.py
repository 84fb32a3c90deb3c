"""Finding PostgreSQL and Redis on this machine, and installing them where they are missing."""

import glob
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class SetUpError(Exception):
    """Its message says what to do."""


class Unusable(SetUpError):
    """A program did not start. Another copy of it might."""


def is_root() -> bool:
    return os.geteuid() == 0


def home() -> Path:
    """The folder for installed programs and data. Root's is outside /root, which `nobody` cannot enter."""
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
        """Every one on PATH, then the newest version elsewhere."""
        on_path = [shutil.which(self.binary, path=folder) for folder in os.get_exec_path()]
        elsewhere = [
            found
            for folder in (*self.folders, glob.escape(str(self.prefix / "bin")))
            for found in sorted(glob.glob(f"{folder}/{self.binary}"), key=_numbers, reverse=True)
            if os.path.isfile(found)
        ]
        return list(dict.fromkeys(_located(Path(found)) for found in on_path + elsewhere if found))

    def find(self) -> Path:
        return self.first_to(lambda binary: binary)

    def first_to(self, start: Callable[[Path], T], *, install: bool = True) -> T:
        """Call `start` with each candidate until one works, and in the end with a newly installed one."""
        tried: set[tuple[Path, int]] = set()
        failures: dict[Path, str] = {}
        for _ in itertools.chain([None], self._installations(failures) if install else []):
            for binary in self.candidates():
                version = binary, binary.stat().st_ctime_ns  # an installer may have replaced it
                if version in tried:
                    continue
                tried.add(version)
                try:
                    return start(binary)
                except Unusable as error:
                    failures[binary] = str(error).strip()
                    last_line = failures[binary].rpartition("\n")[2]
                    print(f"Passing over {binary}: {last_line}", file=sys.stderr)
        advice = (
            f"brew install {self.brew}" if sys.platform == "darwin" else f"sudo apt-get install {self.apt}"
        )
        causes = "".join(f"\n\n{binary}: {why}" for binary, why in failures.items())
        if not install:
            raise SetUpError(f"No {self.title} on this machine would start.{causes}")
        what = f"No {self.title} here starts, and another" if failures else self.title
        raise SetUpError(f"{what} could not be installed. Run `{advice}`, then try again.{causes}")

    def _installations(self, failures: Collection[Path]) -> Iterator[None]:
        """Runs one installer after another, and yields after each that succeeds."""
        state = "does not start" if failures else "is not on this machine"
        print(f"{self.title} {state}. Installing it.", file=sys.stderr)
        for commands in self._installers():
            if all(_run(command) for command in commands):
                yield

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


def _located(path: Path) -> Path:
    """Where a link leads, since the program's companions are there, unless that changes its name.

    Some programs act by the name that they are called by: Debian's redis-server links to redis-check-rdb.
    """
    target = path.resolve()
    return target if target.name == path.name else path.parent.resolve() / path.name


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
