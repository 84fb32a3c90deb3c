"""Real workers, and races on real connections."""

import threading

import pytest
from django.db import connection, transaction

import bide
from config.demo.repositories import search_when_indexed
from recovery.models import Deadline
from sync import repositories
from sync.models import Episode, IndexWait, Repository
from sync.schedule import canary, lifecycle
from tests.support.flows import as_flow
from tests.support.ledger import eventually
from tests.support.races import at_once, fire_at_once
from tests.sync.conftest import Tracked
from tests.sync.provider import is_probe


@pytest.mark.slow
def test_a_restart_keeps_the_streak_and_a_repair_wakes_the_waiting_run(
    cluster, origin, provider, root, settings
):
    def start_worker():
        return cluster.worker(
            "config.demo.repositories",
            BIDE_SYNC_LOCAL_ROOTS=root,
            BIDE_SYNC_CACHE=settings.BIDE_SYNC_CACHE,
            BIDE_EMBEDDINGS_URL=provider.url,
            BIDE_EMBEDDINGS_MODEL="first",
            BIDE_SYNC_PROBE_INTERVAL="1s",
            BIDE_LEASE="5s",
        )

    revision = origin.commit({"a": "needle"})
    provider.fail()
    worker = start_worker()
    repo = Tracked(None, repositories.add_repository("default", "handbook", str(origin.path)).id)
    run = bide.start(search_when_indexed, {"repo": "handbook", "query": "needle", "revision": revision})
    eventually(lambda: repo.recovery_state == "recovery-probe-backoff" and IndexWait.objects.exists())
    worker.stop()
    unrecovered, probes = repo.next_due_at, canary.open_episode().attempts

    cluster.restart_redis()
    worker = start_worker()
    canary.probe_now()
    eventually(lambda: canary.open_episode().attempts > probes and repo.next_probe_at)
    assert (repo.consecutive_failures, repo.next_due_at, repo.recovery_state) == (
        1,
        unrecovered,
        "recovery-probe-backoff",
    )

    # The provider is repaired, and the worker is killed in the middle of the sync that follows.
    reached = threading.Event()
    provider.fault = lambda inputs: (
        None if is_probe(inputs) else reached.set() or (provider.stopped.wait(120) and None)
    )
    eventually(reached.is_set, 120)
    worker.kill()
    provider.repair()
    start_worker()
    assert [hit.path for hit in run.result(120)] == ["a"]
    assert (repo.status, repo.last_synced_at < unrecovered) == ("ok", True)


def test_a_wait_that_opens_as_the_sync_finishes_is_not_missed(
    transactional_db, origin, flows, track, monkeypatch
):
    @as_flow
    def waiting(revision: str) -> str:
        return bide.indexed("handbook", revision)

    repo, revision = track(origin), origin.commit({"a": "text"})
    looked, create = threading.Event(), IndexWait.objects.create

    def create_late(**fields):
        """The wait has seen that the revision is not indexed. The sync finishes now, if nothing stops it."""
        looked.set()
        eventually(lambda: synced.is_set() or blocked())
        return create(**fields)

    def blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT FROM pg_locks WHERE NOT granted")
            return cursor.rowcount

    def sync():
        looked.wait(60)
        repo.sync()
        synced.set()

    synced = threading.Event()
    monkeypatch.setattr(IndexWait.objects, "create", create_late)
    run, error = at_once(lambda: flows.start(waiting, {"revision": revision}), sync)
    flows.settle()
    assert (error, run.result) == (None, revision)


def test_failures_at_once_share_one_episode(transactional_db, origin, provider, flows):
    origin.commit({"a": "text"})
    provider.fail()
    for name in "abcd":
        repositories.add_repository("default", name, str(origin.path))
    fire_at_once("sync.due", copies=2)
    assert list(Repository.objects.values_list("consecutive_failures", flat=True)) == [1] * 4
    assert (Episode.objects.count(), Deadline.objects.filter(kind="sync.probe").count()) == (1, 1)


def test_a_lost_connection_pauses_a_sync_and_starts_no_backoff(
    transactional_db, origin, flows, track, monkeypatch
):
    ingest, cuts = lifecycle.ingest, ["SELECT pg_terminate_backend(pg_backend_pid())"]

    @transaction.atomic
    def cut():
        connection.cursor().execute(cuts.pop())

    monkeypatch.setattr(lifecycle, "ingest", lambda work: cut() if cuts else ingest(work))
    revision = origin.commit({"a": "text"})
    repo = track(origin)
    assert (cuts, repo.consecutive_failures) == ([], 0)
    flows.advance("16s")
    assert repo.last_ingested_rev == revision
