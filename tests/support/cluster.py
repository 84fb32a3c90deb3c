"""Real processes, started by the documented commands."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import redis
from django.db import connection

from bide._local.processes import Process, free_port
from recovery.deadlines.watcher import APPLICATION

ROOT = Path(__file__).parents[2]


def _watches(database):
    query = "SELECT pid FROM pg_stat_activity WHERE starts_with(application_name, %s)"
    return {pid for (pid,) in database.execute(query, [APPLICATION])}


class Cluster:
    def __init__(self, postgres, redis_server, folder):
        self.postgres, self.redis, self.folder = postgres, redis_server, folder
        self.database_url = postgres.url.rpartition("/")[0] + "/" + connection.settings_dict["NAME"]
        self.processes = []

    def __enter__(self):
        self.flush_redis()
        return self

    def __exit__(self, *_):
        self.kill_all()
        for process in self.processes:
            print(f"--- {process.name}\n{process.log.read_text()[-6000:]}")  # shown if the test failed
        for service in (self.postgres, self.redis):
            if not service.running:
                service.start()

    def kill_all(self):
        for process in self.processes:
            process.kill()

    def spawn(self, name, *command, **environment):
        """Start `python -m COMMAND`. Keyword arguments are environment variables."""
        given = {"DATABASE_URL": self.database_url, "DJANGO_SETTINGS_MODULE": "config.settings"}
        given |= {key: str(value) for key, value in environment.items()}
        given["PYTHONDONTWRITEBYTECODE"] = ""  # each start would compile the project again
        argv = [sys.executable, "-m", *command]
        process = Process(
            f"{name}-{len(self.processes)}", self.folder, argv, env=os.environ | given, cwd=ROOT
        )
        self.processes.append(process)
        process.start()
        return process

    def worker(self, flows="", *options, **environment):
        """`celery -A config worker`, returned once its watch has connected."""
        # One connection for the whole wait: each new one forks a backend and hashes a password.
        with psycopg.connect(self.database_url, autocommit=True) as other:
            before = _watches(other)
            process = self.spawn(
                "worker", "celery", "-A", "config", "worker", *options, BIDE_FLOWS=flows, **environment
            )
            process.wait_until(lambda: _watches(other) - before)
        return process

    def web(self, flows="", **environment):
        """uvicorn. Its address is the result's `url`."""
        port = free_port()
        command = ["uvicorn", "config.asgi:application", "--port", str(port)]
        url = f"http://127.0.0.1:{port}"
        process = self.spawn("web", *command, **{"BIDE_FLOWS": flows, "BIDE_URL": url, **environment})
        process.url = url

        def answers():
            with suppress(httpx.TransportError):
                return client.get(f"{url}/readyz").is_success

        with httpx.Client() as client:  # making one loads every certificate
            process.wait_until(answers)
        return process

    def sql(self, statement, *arguments):
        """On a connection of its own, as a person with psql would."""
        with psycopg.connect(self.database_url, autocommit=True) as other:
            cursor = other.execute(statement, arguments or None)
            return None if cursor.description is None else cursor.fetchall()

    def watches(self):
        with psycopg.connect(self.database_url, autocommit=True) as other:
            return _watches(other)

    def redis_client(self):
        return redis.Redis.from_url(self.redis.url)

    def flush_redis(self):
        self.redis_client().flushall()

    def restart_redis(self):
        self.redis.kill()
        self.redis.start()

    def restart_postgres(self):
        """A crash, followed by recovery from the log."""
        connection.close()
        self.postgres.kill()
        self.postgres.start()

    def freeze(self, process):
        os.killpg(process.pid, signal.SIGSTOP)

    def thaw(self, process):
        os.killpg(process.pid, signal.SIGCONT)
