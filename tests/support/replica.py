"""A synchronous streaming replica of a PostgreSQL, and its promotion."""

import shutil
import subprocess
from urllib.parse import urlsplit

import psycopg

from bide._local.processes import free_port
from bide._local.services import Postgres, _as_owner
from tests.support.ledger import eventually

_SETTINGS = {
    "synchronous_standby_names": "*",
    "wal_keep_size": "128MB",
    "wal_retrieve_retry_interval": "100ms",
}
_CAUGHT_UP = """SELECT count(*) FROM pg_stat_replication
    WHERE state = 'streaming' AND sync_state = 'sync' AND flush_lsn >= %s"""


def _sql(server, statement, *arguments):
    with psycopg.connect(server.url, autocommit=True) as connection:
        cursor = connection.execute(statement, arguments or None)
        return cursor.fetchone()[0] if cursor.description else None


def with_ports(url, ports):
    """The URL with one host for each port."""
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return url.replace(urlsplit(url).netloc.rpartition("@")[2], hosts)


class Pair:
    """Two servers that keep their ports. Each promotion swaps their roles."""

    def __init__(self, primary, **options):
        given, folder = urlsplit(primary.url), primary.data.parent / "replica"
        self.ports = [given.port, free_port()]
        folder.mkdir()
        if owner := _as_owner():
            for path in (folder, primary.data.parent):
                shutil.chown(path, owner["user"], owner["group"])
        self.primary = primary
        self.replica = self._own = Postgres(folder, folder / "data", self.ports[1], given.password, options)

    def __enter__(self):
        for name, value in _SETTINGS.items():
            _sql(self.primary, f"ALTER SYSTEM SET {name} = '{value}'")
        _sql(self.primary, "SELECT pg_reload_conf()")
        self._copy()
        return self

    def __exit__(self, *_):
        self._own.stop()

    def _copy(self):
        shutil.rmtree(self.replica.data, ignore_errors=True)
        copy = [
            self.primary.programs / "pg_basebackup",
            "-R",
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
        ]
        subprocess.run(
            [*copy, "-d", self.primary.url, "-D", self.replica.data], check=True, cwd="/", **_as_owner()
        )
        self.replica.start()
        self.catch_up()

    def catch_up(self):
        """After a crash the primary shows commits that the replica may not have yet."""
        written = _sql(self.primary, "SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: _sql(self.primary, _CAUGHT_UP, written))

    def promote(self):
        """`kill -9` the primary. Commits wait until it is back, as a replica of its successor."""
        self.primary.kill()
        self.primary._clear_crash()  # its backends outlive it
        self.primary, self.replica = self.replica, self.primary
        assert _sql(self.primary, "SELECT pg_promote()")
        self._copy()
