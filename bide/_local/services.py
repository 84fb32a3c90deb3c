"""A PostgreSQL and a Redis of one's own, on loopback, behind a password."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil
import psycopg
import redis

from bide._local.processes import Process, free_port, kill_all
from bide._local.programs import POSTGRES, REDIS, SetUpError, Unusable, is_root

OLDEST_POSTGRES = 14  # Django's oldest


def _as_owner() -> dict[str, Any]:
    """`Popen`'s options for running as PostgreSQL's user, which is `nobody` under root."""
    if not is_root():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def postgres_can_reach(path: Path) -> bool:
    return subprocess.run(["test", "-x", path], cwd="/", **_as_owner()).returncode == 0


class Service(Process, ABC):
    """A server. Its first start chooses among the program's copies, and a restart keeps to that one."""

    def __init__(self, name: str, folder: Path, port: int, **options: Any) -> None:
        super().__init__(name, folder, [], **options)
        self._port = port
        self._chosen: Path | None = None

    def start(self, ready: Any = None) -> None:
        if self._chosen:
            self._start_with(self._chosen)
        else:
            self._chosen = self._choose()

    def _try(self, binary: Path) -> Path:
        try:
            self._start_with(binary)
        except (Unusable, OSError) as error:
            self.kill()
            if free_port(self._port) != self._port:  # no other copy would do better
                raise SetUpError(
                    f"{self.name} cannot have port {self._port}, which is in use. Try again."
                ) from None
            if isinstance(error, OSError) and not _is_about(error, binary):
                raise
            raise Unusable(str(error)) from None
        return binary

    @abstractmethod
    def _choose(self) -> Path: ...

    @abstractmethod
    def _start_with(self, binary: Path) -> None: ...


def _is_about(error: OSError, binary: Path) -> bool:
    """Whether a program could not be run, as opposed to trouble with Bide's own folder."""
    return bool(error.filename) and Path(error.filename).parent == binary.parent


class Postgres(Service):
    programs: Path  # the folder of the copy that runs

    def __init__(
        self, folder: Path, data: Path, port: int, password: str, options: Mapping[str, object] | None = None
    ) -> None:
        self.data, self._password = data, password
        self.url = f"postgres://bide:{password}@127.0.0.1:{port}/postgres"
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "max_connections": 300}
        self._flags = [
            f"--{name}={value}" for name, value in {**settings, "port": port, **(options or {})}.items()
        ]
        super().__init__("postgres", folder, port, stop_signal=signal.SIGINT, cwd="/", **_as_owner())

    @property
    def _data_version(self) -> str | None:
        file = self.data / "PG_VERSION"
        return file.read_text().strip() if file.exists() else None

    def _choose(self) -> Path:
        """Data opens only with the version that made it, which is not always the one that installs."""
        if not (version := self._data_version):
            return POSTGRES.first_to(self._try)
        try:
            return POSTGRES.first_to(self._try, install=not POSTGRES.candidates())
        except SetUpError as error:
            raise SetUpError(
                f"{self.data} needs PostgreSQL {version}. Install that version if it is missing. {error}"
            ) from None

    def _start_with(self, binary: Path) -> None:
        self._check_version(binary)
        self.programs, self.argv = binary.parent, [binary, "-D", self.data, *self._flags]
        new = not self._data_version
        if new:
            self._create()
        self._clear_crash()
        try:
            Process.start(self, self._answers)
        except Unusable:
            if new:  # it holds nothing yet, and would tie the next copy to this one's version
                self.kill()
                shutil.rmtree(self.data)
            raise

    def _check_version(self, binary: Path) -> None:
        if not postgres_can_reach(binary):
            raise Unusable("the user that PostgreSQL would run as cannot run it")
        asked = subprocess.run([binary, "--version"], capture_output=True, text=True, cwd="/", **_as_owner())
        found = re.search(r"\(PostgreSQL\) (\d+)", asked.stdout)
        if not found:
            raise Unusable(f"it does not give its version.\n{asked.stderr}")
        if int(found[1]) < OLDEST_POSTGRES:
            raise Unusable(f"it is version {found[1]}, and Bide needs {OLDEST_POSTGRES} or later")
        if self._data_version not in (None, found[1]):
            raise Unusable(f"it is version {found[1]}, and the data is of version {self._data_version}")

    def _create(self) -> None:
        """Run initdb beside the data folder and rename, so that an interruption leaves nothing half made."""
        draft, owner = self.data.with_name(self.data.name + ".new"), _as_owner()
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700, parents=True)
        with tempfile.NamedTemporaryFile("w", dir=self.data.parent) as secret:
            print(self._password, file=secret, flush=True)
            for path in (draft, secret.name) if owner else ():
                os.chown(path, owner["user"], owner["group"])
            locale = "--locale=C" if os.uname().sysname == "Darwin" else "--locale=C.UTF-8"
            flags = ["-U", "bide", "-A", "scram-sha-256", "-E", "UTF8", locale, f"--pwfile={secret.name}"]
            if "--fsync=off" in self._flags:
                flags.append("--no-sync")
            made = subprocess.run(
                [self.programs / "initdb", *flags, draft], capture_output=True, text=True, cwd="/", **owner
            )
        if made.returncode:
            raise Unusable(f"PostgreSQL could not make {self.data}.\n{made.stderr}")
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


class Redis(Service):
    """A Redis that writes nothing to disk, since Bide can send all its messages again."""

    def __init__(self, folder: Path, port: int, password: str) -> None:
        self.url = f"redis://:{password}@127.0.0.1:{port}/0"
        config = folder / "redis.conf"  # not arguments, where other users could read the password
        config.touch(0o600)
        config.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
        self._config = config
        super().__init__("redis", folder, port, cwd=folder)

    def _choose(self) -> Path:
        return REDIS.first_to(self._try)

    def _start_with(self, binary: Path) -> None:
        self.argv = [binary, self._config]
        Process.start(self, self._answers)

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
