"""The same schema and the same answers on a server that has pgvector."""

import random
from secrets import token_hex

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from bide._local.processes import free_port
from bide._local.services import Postgres
from bide.testing import Harness
from recovery.models import Workspace
from sync.index import search, spaces
from sync.models import Embedding
from sync.status import embedding_state
from tests.support.prepare_sync import pgvector_programs

pytestmark = pytest.mark.slow

FILES = {"garage": "the car needs petrol"} | {f"filler-{n}": f"bread number{n}" for n in range(60)}


class WithPgvector(Postgres):
    def _choose(self):
        return self._try(pgvector_programs() / "postgres")


@pytest.fixture(scope="module")
def server(services, django_db_setup, django_db_blocker):
    """Django's one connection points at it while this module's tests run."""
    folder = services / f"pgvector-{token_hex(4)}"
    folder.mkdir(0o711)
    port, usual = free_port(), dict(connection.settings_dict)
    running = WithPgvector(folder, folder / "data", port, usual["PASSWORD"], {"fsync": "off"})
    running.start()
    with django_db_blocker.unblock():
        try:
            connection.close()
            connection.settings_dict.update(PORT=port, NAME="postgres")
            call_command("migrate", verbosity=0, skip_checks=True)
            yield
        finally:
            connection.close()
            connection.settings_dict.update(usual)
            ContentType.objects.clear_cache()
            running.stop()


@pytest.fixture
def flows(server, settings):
    settings.BIDE_LEASE = "1h"  # so that the renewing thread never connects here
    with transaction.atomic(), Harness() as harness:
        yield harness
        transaction.set_rollback(True)


def scattered(text, dimensions):
    """An approximate index needs distances that differ, as a real model's do."""
    draw = random.Random(FILES["garage"] if text == "automobile" else text)
    return [draw.uniform(-1, 1) for _ in range(dimensions)]


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.mark.parametrize(("dimensions", "indexed"), [(384, True), (3072, True), (4096, False)])
def test_vectors_are_indexed_where_they_fit(origin, provider, track, dimensions, indexed):
    provider.model = lambda texts: [scattered(text, dimensions) for text in texts]
    origin.commit(FILES)
    track(origin)
    sql("SET LOCAL enable_sort = off")  # a table this small would be scanned
    with CaptureQueriesContext(connection) as queries:
        assert search.search_workspace("default", "automobile").items[0].path == "garage"
    [nearest] = [query["sql"] for query in queries if "WITH near" in query["sql"]]
    assert ("bide_embedding_space_" in str(sql(f"EXPLAIN {nearest}"))) == indexed
    assert embedding_state(None).pgvector == indexed
    assert sql("SELECT DISTINCT pg_typeof(vector)::text FROM bide_embedding") == [("real[]",)]


def test_a_small_workspace_is_found_among_closer_vectors_of_others(origin, provider, track):
    Workspace.objects.create(name="small")
    origin.commit({"a": "bread"})
    track(origin, workspace="small")
    origin.commit({f"car-{n}": f"car car car model{n}" for n in range(150)})
    track(origin)
    sql("SET LOCAL enable_sort = off; SET LOCAL hnsw.max_scan_tuples = 1")
    assert [hit.path for hit in search.search_workspace("small", "automobile").items] == ["a"]


def test_pgvector_can_come_later_and_needs_no_privilege_to_be_absent(origin, provider, track):
    sql("DROP EXTENSION vector")
    provider.model = lambda texts: [scattered(text, 64) for text in texts]
    origin.commit(FILES)
    repo = track(origin)
    exact, vectors = repo.find("automobile")[0], Embedding.objects.count()
    sql("CREATE ROLE ordinary; GRANT SELECT ON bide_space TO ordinary; SET LOCAL ROLE ordinary")
    spaces.use_pgvector()
    sql("RESET ROLE")
    assert not embedding_state(None).pgvector
    spaces.use_pgvector()
    assert embedding_state(None).pgvector
    assert (repo.find("automobile")[0], exact, vectors) == ("garage", "garage", len(FILES))
