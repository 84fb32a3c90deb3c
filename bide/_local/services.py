"""A PostgreSQL and a Redis of one's own, on loopback, behind a password."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil
import psycopg
import redis

from bide._local.processes import Process, free_port, kill_all
from bide._local.programs import POSTGRES, REDIS, SetUpError, is_root


def _as_owner() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if not is_root():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def postgres_can_reach(path: Path) -> bool:
    return subprocess.run(["test", "-x", path], cwd="/", **_as_owner()).returncode == 0


class Postgres(Process):
    def __init__(
        self, folder: Path, data: Path, port: int, password: str, options: Mapping[str, object] | None = None
    ) -> None:
        self.data, self._password = data, password
        self.url = f"postgres://bide:{password}@127.0.0.1:{port}/postgres"
        self.programs = self._programs()
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "max_connections": 300}
        flags = [f"--{name}={value}" for name, value in {**settings, "port": port, **(options or {})}.items()]
        argv = [str(self.programs / "postgres"), "-D", str(data), *flags]
        super().__init__("postgres", folder, argv, stop_signal=signal.SIGINT, cwd="/", **_as_owner())

    def _programs(self) -> Path:
        """Those of the version that made the data, where there are several."""
        POSTGRES.find()
        usable = [binary for binary in POSTGRES.candidates() if postgres_can_reach(binary)]
        if not usable:
            POSTGRES.install()
            usable = POSTGRES.candidates()[-1:]
        version = self.data / "PG_VERSION"
        wanted = f"(PostgreSQL) {version.read_text().strip()}." if version.exists() else ""
        for binary in usable:
            if wanted in subprocess.run([binary, "--version"], capture_output=True, text=True).stdout:
                return binary.parent
        raise SetUpError(f"{self.data} needs PostgreSQL {version.read_text().strip()}. Install that version.")

    def start(self, ready: Any = None) -> None:
        if not (self.data / "PG_VERSION").exists():
            self._create()
        self._clear_crash()
        super().start(self._answers)

    def _create(self) -> None:
        """Beside the final place, so that an interrupted attempt leaves nothing half made there."""
        draft, owner = self.data.with_name(self.data.name + ".new"), _as_owner()
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700, parents=True)
        with tempfile.NamedTemporaryFile("w", dir=self.data.parent) as secret:
            print(self._password, file=secret, flush=True)
            for path in (draft, secret.name) if owner else ():
                os.chown(path, owner["user"], owner["group"])
            locale = "--locale=C" if os.uname().sysname == "Darwin" else "--locale=C.UTF-8"
            flags = ["-U", "bide", "-A", "scram-sha-256", "-E", "UTF8", locale, f"--pwfile={secret.name}"]
            if "--fsync=off" in self.argv:
                flags.append("--no-sync")
            made = subprocess.run(
                [self.programs / "initdb", *flags, draft], capture_output=True, text=True, cwd="/", **owner
            )
        if made.returncode:
            raise SetUpError(f"PostgreSQL could not make {self.data}.\n{made.stderr}")
        draft.rename(self.data)

    def _clear_crash(self) -> None:
        """After `kill -9`, old backends hold the shared memory, and the lock file names a stale PID."""
        kill_all(
            [
                process
                for process in psutil.process_iter(["name", "cwd"])
                if process.info["name"] == "postgres" and process.info["cwd"] == str(self.data.resolve())
            ]
        )
        (self.data / "postmaster.pid").unlink(missing_ok=True)

    def _answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5):
            return True
        return False


class Redis(Process):
    """It saves nothing: it holds only hints."""

    def __init__(self, folder: Path, port: int, password: str) -> None:
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        config = folder / "redis.conf"  # not arguments, where other users could read the password
        config.touch(0o600)
        config.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
        super().__init__("redis", folder, [REDIS.find(), config], cwd=folder)

    def start(self, ready: Any = None) -> None:
        super().start(self._answers)

    def _answers(self) -> bool:
        with suppress(redis.RedisError), redis.Redis.from_url(self.url, socket_timeout=5) as client:
            return bool(client.ping())
        return False


@contextmanager
def temporary_postgres(**options: object) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="bide-") as name:
        folder = Path(name).resolve()
        folder.chmod(0o711)
        server = Postgres(folder, folder / "data", free_port(), token_hex(16), options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def temporary_redis() -> Iterator[Redis]:
    with tempfile.TemporaryDirectory(prefix="bide-") as name:
        server = Redis(Path(name), free_port(), token_hex(16))
        try:
            server.start()
            yield server
        finally:
            server.stop()
