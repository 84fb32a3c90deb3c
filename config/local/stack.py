"""Everything that `bide up` runs, started in order and stopped in reverse."""

import fcntl
import os
import secrets
import shutil
import sys
import time
import urllib.request
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from celery import Celery
from dotenv import dotenv_values

from bide._local.processes import Process, end_leftover, free_port
from bide._local.programs import SetUpError, home
from bide._local.services import Postgres, Redis, postgres_can_reach
from config import redis_url
from config.environment import ServiceSettings
from config.local.sources import RECORD, Sources
from recovery.auth.access import new_key
from recovery.base.redis_client import cause_of, open_broker
from recovery.deadlines.watcher import APPLICATION

WORKERS = {"timers": 4, "runs": 8, "io": 8}  # threads for each queue


class Stack:
    def __init__(self, data: Path, port: int, environment: Mapping[str, str]) -> None:
        self.data, self.port = data.resolve(), port
        self.environment = dict(environment)
        self.services: list[Process] = []
        self.processes: list[Process] = []
        self.saved: dict[str, str] = {}
        self.records = self.data / "imports"  # what each process has imported
        self._sources: dict[Process, Sources] = {}

    def claim_folder(self) -> None:
        if not self.data.exists():
            self.data.mkdir(parents=True)
            self.data.chmod(0o711)  # PostgreSQL may run as another user, who must pass through
            (self.data / ".gitignore").write_text("*\n")
        self._lock = (self.data / "up.lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetUpError(f"Another `bide up` is using {self.data}. Stop it, or pass --data.") from None
        self._lock.truncate(0)
        print(os.getpid(), file=self._lock, flush=True)
        # Left by an `up` that was killed. Workers go first, while their database is still there.
        for record in sorted(self.data.glob("*.pid"), key=lambda path: path.stem in ("postgres", "redis")):
            end_leftover(record)
        shutil.rmtree(self.records, ignore_errors=True)
        if free_port(self.port) != self.port:
            raise SetUpError(f"Port {self.port} is in use. Choose another with --port.")
        self.saved = {name: value or "" for name, value in dotenv_values(self.data / "secrets").items()}

    def remember(self, name: str, value: str) -> str:
        """The value saved under this name, which is `value` the first time."""
        if name not in self.saved:
            self.saved[name] = value
            _write(self.data / "secrets", self.saved)
        return self.saved[name]

    def _port(self, name: str) -> int:
        self.saved[name] = str(free_port(int(self.saved.get(name, 0))))
        _write(self.data / "secrets", self.saved)
        return int(self.saved[name])

    def start_services(self) -> None:
        given = self.environment
        given.setdefault("BIDE_URL", f"http://127.0.0.1:{self.port}")
        given.setdefault("PYTHONWARNINGS", "ignore:You're running the worker with superuser")
        given.update({name: given.get(name) or "1" for name in ("BIDE_STEP_LOGS", "BIDE_PRINT_TRACEBACKS")})
        given["BIDE_DATA"] = str(self.data)
        if not given.get("SECRET_KEY"):
            given["SECRET_KEY"] = self.remember("SECRET_KEY", secrets.token_urlsafe(50))
        self.remember("ADMIN_PASSWORD", secrets.token_urlsafe(12))
        self.remember("API_KEY", new_key())
        if not given.get("DATABASE_URL"):
            print("Starting PostgreSQL.", flush=True)
            password = self.remember("POSTGRES_PASSWORD", secrets.token_hex(24))
            postgres = Postgres(self.data, self._postgres_data(), self._port("POSTGRES_PORT"), password)
            given["DATABASE_URL"] = self._serve(postgres)
        if not given.get("REDIS_URL"):
            print("Starting Redis.", flush=True)
            password = self.remember("REDIS_PASSWORD", secrets.token_hex(24))
            given["REDIS_URL"] = self._serve(Redis(self.data, self._port("REDIS_PORT"), password))
        self._check_services()
        shared = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "EMAIL_URL", "BIDE_")
        _write(self.data / "env", {name: value for name, value in given.items() if name.startswith(shared)})

    def _serve(self, service: Postgres | Redis) -> str:
        self.services.append(service)
        service.start()
        return service.url

    def _check_services(self) -> None:
        try:
            psycopg.connect(self.environment["DATABASE_URL"], connect_timeout=5).close()
        except psycopg.OperationalError as error:
            raise SetUpError(f"DATABASE_URL does not answer: {error}") from None
        url, options = self.environment["REDIS_URL"], ServiceSettings.get().redis_options
        if fault := redis_url.fault(url, options):
            raise SetUpError(fault)
        app: Celery[Any] = Celery(set_as_current=False, fixups=[])
        app.conf.update(redis_url.broker_settings(url, options))
        try:
            with open_broker(app) as broker:
                broker.connect()
        except Exception as error:
            raise SetUpError(f"REDIS_URL does not answer: {cause_of(error)}") from None

    def _postgres_data(self) -> Path:
        inside = self.data / "postgres"
        if inside.exists() or ("POSTGRES_DATA" not in self.saved and postgres_can_reach(self.data)):
            return inside
        outside = Path(self.remember("POSTGRES_DATA", str(home() / f"postgres-{secrets.token_hex(6)}")))
        print(f"PostgreSQL runs as nobody, who cannot reach {self.data}. Its files are in {outside}.")
        return outside

    def python(self, module: str, *arguments: str) -> list[str]:
        return [sys.executable, "-P", "-m", "config.launch", module, *arguments]

    def start_processes(self) -> None:
        """Start the workers, beat and the web server, and only then wait until they are ready."""
        print("Starting the workers.", flush=True)
        celery = ("celery", "-A", "config", "--quiet")
        workers = {
            queue: self.spawn(queue, *celery, "worker", "-Q", queue, "-c", str(threads), "-n", f"{queue}@%h")
            for queue, threads in WORKERS.items()
        }
        self.spawn("beat", *celery, "beat")
        print("Starting the web server.", flush=True)
        options = ("--port", str(self.port), "--log-level", "warning", "--timeout-graceful-shutdown", "5")
        self.spawn("web", "uvicorn", "config.asgi:application", *options).wait_until(self._web_answers)
        for queue, worker in workers.items():
            worker.wait_until(partial(self._is_watching, queue))

    def spawn(self, name: str, *command: str, flows: bool = True, **options: Any) -> Process:
        sources = Sources(self.records / name)
        environment = self.environment | {RECORD: str(sources.record)} | ({} if flows else {"BIDE_FLOWS": ""})
        process = Process(
            name, self.data, self.python(*command), to_terminal=True, env=environment, **options
        )
        self._sources[process] = sources
        self.processes.append(process)
        process.start()
        return process

    def _web_answers(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self.port}/readyz", timeout=5):
            return True
        return False

    def _is_watching(self, queue: str) -> bool:
        with psycopg.connect(self.environment["DATABASE_URL"]) as database:
            watches = (
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
            )
            return database.execute(watches, [APPLICATION + queue]).fetchone() is not None

    def running_runs(self) -> list[str]:
        """The runs that workers have in hand, by flow and id. Empty if the database does not say at once."""
        query = "SELECT flow, id FROM bide_run WHERE status = 'running' ORDER BY id"
        if url := self.environment.get("DATABASE_URL"):
            with suppress(psycopg.Error), psycopg.connect(url, connect_timeout=2) as database:
                database.execute("SET LOCAL statement_timeout = '1s'")
                return [f"{flow} {id}" for flow, id in database.execute(query)]
        return []

    def changed(self, but: Collection[Process] = ()) -> dict[str, str]:
        """The user's files that have changed since a process imported them, with their fingerprints."""
        records = [sources for process, sources in self._sources.items() if process not in but]
        return {path: now for sources in records for path, now in sources.changed().items()}

    def revive(self, among: Iterable[Process] | None = None) -> None:
        for process in (*self.services, *self.processes) if among is None else among:
            if not process.running:
                print(f"The {process.name} process stopped. Starting it again.", file=sys.stderr)
                self.restart(process)

    def restart(self, process: Process) -> None:
        process.kill()
        if process in self._sources:
            self._sources[process].clear()
        process.start()

    def stop(self, patience: float) -> None:
        """Workers get `patience` seconds to finish the steps in hand."""
        for group, seconds in ((self.processes, patience), (self.services, 30)):
            for process in group:
                process.ask_to_stop()
            give_up = time.monotonic() + seconds
            for process in group:
                process.wait(max(give_up - time.monotonic(), 0))


def say(text: str) -> None:
    print(text, flush=True)


def _write(path: Path, values: Mapping[str, str]) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    quoted = {name: value.replace("\\", "\\\\").replace("'", "\\'") for name, value in values.items()}
    with draft.open("w") as file:
        file.writelines(f"{name}='{value}'\n" for name, value in quoted.items())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
