"""Choosing a PostgreSQL and a Redis that start, among the copies that a machine has."""

import dataclasses
import socket
import tempfile
from pathlib import Path

import psycopg
import pytest

from bide._local import programs, services as local
from bide._local.processes import free_port
from bide._local.programs import SetUpError
from bide._local.services import Postgres, Redis, temporary_postgres, temporary_redis

BROKEN = "echo 'error while loading shared libraries: libssl.so.1' >&2; exit 127"


class Machine:
    """Its PATH holds only what a test puts there, and the tools that a script needs."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.path = folder, monkeypatch, []
        monkeypatch.setattr(programs, "home", lambda: folder / "home")
        monkeypatch.setattr(local, "POSTGRES", dataclasses.replace(programs.POSTGRES, folders=()))
        tools = self.bin("tools")
        for name in ("test", "mkdir", "ln"):
            (tools / name).symlink_to(next(filter(Path.exists, [Path("/usr/bin", name), Path("/bin", name)])))

    def bin(self, name):
        folder = self.folder / name
        if folder not in self.path:
            folder.mkdir()
            folder.chmod(0o755)
            self.path.append(folder)
            self.monkeypatch.setenv("PATH", ":".join(map(str, self.path)))
        return folder

    def script(self, place, name, text):
        file = self.bin(place) / name
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
        return file


@pytest.fixture
def machine(postgres, redis_server, monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o711)  # PostgreSQL may run as another user
        yield Machine(Path(name).resolve(), monkeypatch)


def test_a_link_is_run_by_its_own_name(machine, redis_server):
    """Debian's redis-server is a link to redis-check-rdb, which acts by the name that it is called by."""
    acts = f'case "$0" in */redis-server) exec {redis_server.argv[0]} "$@";; esac; echo "Not an RDB"; exit 1'
    machine.script("debian", "redis-check-rdb", acts)
    (machine.bin("debian") / "redis-server").symlink_to("redis-check-rdb")
    with temporary_redis() as server:
        assert server.running and server.argv[0] == machine.folder / "debian/redis-server"


def test_a_link_to_postgres_finds_the_programs_beside_its_target(machine, postgres):
    (machine.bin("links") / "postgres").symlink_to(postgres.argv[0])
    with temporary_postgres(fsync="off") as server:
        assert server.running and (server.programs / "initdb").exists()


def test_a_redis_that_does_not_start_gives_way_to_the_next(machine, redis_server, capsys):
    broken = machine.script("first", "redis-server", BROKEN)
    machine.script("second", "redis-server", "").write_bytes(b"\x7fELF for another processor")
    (machine.bin("third") / "redis-server").symlink_to(redis_server.argv[0])
    with temporary_redis() as server:
        assert f"Passing over {broken}: error while loading" in capsys.readouterr().err
        server.kill()
        server.start()
        assert (server.running, capsys.readouterr().err) == (True, "")


def test_a_postgres_that_does_not_start_gives_way_and_leaves_no_data(machine, postgres, capsys):
    machine.script("broken", "postgres", BROKEN)
    machine.script("old", "postgres", "echo 'postgres (PostgreSQL) 9.6.24'")
    machine.script("no initdb", "postgres", "echo 'postgres (PostgreSQL) 98.1'")
    machine.script("dies", "postgres", "echo 'postgres (PostgreSQL) 99.1'; exit 1")
    machine.script("dies", "initdb", 'for last; do :; done; echo 99 > "$last/PG_VERSION"')
    (machine.bin("works") / "postgres").symlink_to(postgres.argv[0])
    with temporary_postgres(fsync="off") as server, psycopg.connect(server.url) as connection:
        assert connection.execute("SELECT 1").fetchone() == (1,)
    assert capsys.readouterr().err.count("Passing over") == 4


def test_data_is_kept_when_no_postgres_opens_it(machine, postgres):
    data = machine.folder / "data"
    data.mkdir()
    (data / "PG_VERSION").write_text("99\n")
    machine.script(
        "dies", "postgres", "echo 'postgres (PostgreSQL) 99.1'; echo 'PANIC: no checkpoint'; exit 1"
    )
    (machine.bin("other") / "postgres").symlink_to(postgres.argv[0])
    machine.script("tools", "micromamba", f": > {machine.folder}/installed")
    with pytest.raises(SetUpError, match=r"(?s)needs PostgreSQL 99.*no checkpoint.*data is of version 99"):
        Postgres(machine.folder, data, free_port(), "password").start()
    assert (data / "PG_VERSION").exists() and not (machine.folder / "installed").exists()


def test_when_none_starts_one_is_installed(machine, redis_server):
    machine.script("first", "redis-server", BROKEN)
    installs = f'mkdir -p "$4/bin" && ln -s {redis_server.argv[0]} "$4/bin/redis-server"'
    machine.script("tools", "micromamba", "exit 1")
    machine.script("tools", "conda", installs)
    with temporary_redis() as server:
        assert server.running and (programs.REDIS.prefix / "bin/redis-server").exists()


def test_when_none_starts_or_installs_each_cause_is_given(machine):
    first, second = (machine.script(name, "redis-server", f"echo no {name}; exit 1") for name in ("a", "b"))
    with pytest.raises(SetUpError) as refusal, temporary_redis():
        pass
    advice, *causes = str(refusal.value).split("\n\n")
    assert "No Redis here starts" in advice and "install redis" in advice
    assert causes == [f"{first}: redis did not start.\nno a", f"{second}: redis did not start.\nno b"]


def test_a_port_in_use_is_not_blamed_on_the_program(machine, redis_server, capsys):
    (machine.bin("works") / "redis-server").symlink_to(redis_server.argv[0])
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with pytest.raises(SetUpError, match="is in use"):
            Redis(machine.folder, taken.getsockname()[1], "password").start()
    assert capsys.readouterr().err == ""
