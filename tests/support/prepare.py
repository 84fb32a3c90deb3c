"""Installs the programs that the tests need, once, before they start in parallel. `--slow` adds the rest."""

import sys
import tempfile
from pathlib import Path

from bide._local.services import temporary_postgres, temporary_redis
from tests.support.browser import chromium_path
from tests.support.catalogues import GETTEXT
from tests.support.managed_redis import managed_redis
from tests.support.prepare_deploy import COMPOSE, NODE, PGBOUNCER
from tests.support.prepare_sync import GIT, load_model, pgvector_programs
from tests.support.s3 import SEAWEEDFS
from tests.support.sshd import SSHD

if __name__ == "__main__":
    with temporary_postgres(fsync="off"), temporary_redis():  # only a start shows that one works
        chromium_path()
        GIT.find()
        GETTEXT.find()
        SSHD.find()  # its package brings the client too
    with tempfile.TemporaryDirectory() as folder, managed_redis(Path(folder)) as managed:
        managed.node()  # a build with TLS. The same program is Sentinel.
    if "--slow" in sys.argv:
        PGBOUNCER.find()
        COMPOSE.find()
        NODE.find()
        SEAWEEDFS.find()
        pgvector_programs()
        load_model()
