"""Real workers under faults. No card and no chunk arrives twice."""

import io
import time

import psycopg
import pytest
from django.core.management import CommandError, call_command

import bide
from recovery.deadlines import queues
from recovery.models import Deadline, RecoveryAction, Workspace
from recovery.transfers import review
from recovery.transfers.models import Publication, Transfer
from recovery.transfers.phases import UPLOAD
from tests.recovery.test_faults import wait_until_asleep
from tests.recovery.transfers.lapsed import END_CLAIMS, WRITE_CLAIMS
from tests.recovery.transfers.worker_flows import transfers_report
from tests.recovery.transfers.world import AFTER, BEFORE, World, phase, row, stored_files
from tests.support.ledger import eventually
from tests.support.races import at_once
from tests.support.teams import CHUNK

FLOWS = "tests.recovery.transfers.with_stops"


@pytest.fixture
def world(teams, cluster):
    Workspace.objects.bulk_create([Workspace(name="b"), Workspace(name="c")])
    return World(teams)


def phases():
    return dict(Transfer.objects.values_list("publication__name", "phase"))


def allow(world, name):
    eventually(lambda: phases().get(name) == "awaiting_consent")
    world.click(name=name)


@pytest.mark.slow
def test_a_kill_before_during_and_after_each_call_sends_nothing_twice(world, teams, cluster, ledger):
    cases = {f"{when}-{call}": (when, call) for when in ("before", "during", "after") for call in BEFORE}
    teams.stalled = {(call, f"during-{call}") for call in BEFORE}
    worker = cluster.worker(FLOWS, "-c", "16", BIDE_TEAMS_CLAIM="20m", BIDE_TEAMS_TIMEOUT="5m")
    runs = {name: bide.start(transfers_report, {"name": name}) for name in [*cases, "parked", "allowed"]}
    arrived = {name: (BEFORE if when == "before" else AFTER)[call] for name, (when, call) in cases.items()}
    for name, (when, call) in cases.items():
        if call != "consent":
            allow(world, name)
        if when != "during":
            ledger.wait_for(name)
    eventually(lambda: {name: teams.counts(name) for name in cases} == arrived)
    eventually(lambda: phases().get("parked") == phases().get("allowed") == "awaiting_consent")
    eventually(lambda: all(run.status == "waiting" for run in runs.values()))
    worker.kill()
    teams.release.set()
    allow(world, "allowed")  # ready and unclaimed, with no worker
    cluster.flush_redis()
    assert Deadline.objects.filter(kind="transfer.claim").count() == 9
    cluster.sql(END_CLAIMS)

    cluster.worker(FLOWS)
    allow(world, "parked")
    unknown = {name: f"{call}_unknown" for name, (_, call) in cases.items()}
    eventually(lambda: phases() == unknown | {"parked": "delivered", "allowed": "delivered"})
    assert {name: teams.counts(name) for name in cases} == arrived

    for name in cases:
        ledger.release(name)
    for name in ("during-consent", "after-consent"):  # the card did arrive, and its answer says so
        world.click(name=name)
    decisions = {"before-file_info": "retry", "during-file_info": "delivered", "after-file_info": "delivered"}
    lost = ["before-consent", "before-upload", "during-upload", "after-upload"]
    for name, resolution in (decisions | dict.fromkeys(lost, "cancel")).items():
        key = Publication.objects.get(name=name).id
        review.review(key, resolution, version=row(key).version, by="olga")
    for name, run in runs.items():
        assert run.result(60) == ("cancelled" if name in lost else "delivered")
        assert teams.counts(name) == (arrived[name] if name in lost else (1, 1, 1))
        assert ledger.count(f"resumed {name}") == 1
    eventually(lambda: not Deadline.objects.exists() and not stored_files())


@pytest.mark.slow
def test_shutdown_finishes_the_chunk_in_hand_and_the_next_worker_goes_on(world, teams, cluster):
    teams.stalled.add(("upload", "big"))
    worker = cluster.worker(FLOWS, BIDE_TEAMS_CLAIM="20m", BIDE_TEAMS_TIMEOUT="5m")
    run = bide.start(transfers_report, {"name": "big", "size": 2 * CHUNK + 1})
    allow(world, "big")
    eventually(lambda: teams.of("upload"))
    worker.ask_to_stop()
    eventually(lambda: not cluster.watches())
    teams.release.set()
    eventually(lambda: not worker.running)
    assert (phases(), teams.counts()) == ({"big": "upload_pending"}, (1, 1, 0))
    cluster.worker(FLOWS)
    assert (run.result(60), teams.counts(), len(teams.file("big"))) == ("delivered", (1, 3, 1), 2 * CHUNK + 1)


def marked():
    return Publication.objects.filter(state="delivery_unknown").count()


def test_two_workers_a_plain_sql_writer_a_locked_row_and_a_pause(world, teams, cluster):
    for _ in range(2):
        cluster.worker(FLOWS)
    queues.pause()
    (locked, _), *_ = cluster.sql(WRITE_CLAIMS, 102, 0)
    with psycopg.connect(cluster.database_url) as holder:
        holder.execute("SELECT FROM bide_publication WHERE id = %s FOR UPDATE", [locked])
        assert marked() == 0
        queues.resume()
        eventually(lambda: marked() == 101)
        with pytest.raises(CommandError, match="Recovered 0 and skipped 1"):
            call_command("recover-transfers", stdout=io.StringIO())
        assert phase(locked) == "uploading"
    names = [f"file-{number}" for number in range(4)]
    for name in names:
        world.open(name)
        cluster.sql(WRITE_CLAIMS, 2, 0.2)
    for name in names:
        allow(world, name)
    eventually(lambda: not Deadline.objects.exists())
    assert [teams.counts(name) for name in names] == [(1, 1, 1)] * 4
    assert marked() == RecoveryAction.objects.count() == 110
    assert set(Transfer.objects.filter(phase="upload_unknown").values_list("version", flat=True)) == {2}

    # Settled and unknown transfers cause no SQL. Held ETA tasks fire once more, and find their token gone.
    busy = """SELECT max(query_start) FROM pg_stat_activity WHERE backend_type = 'client backend'
              AND datname = current_database() AND pid <> pg_backend_pid()"""
    wait_until_asleep(cluster)

    def quiet():
        before = cluster.sql(busy)
        time.sleep(2)
        return cluster.sql(busy) == before

    eventually(quiet)


def test_of_two_claims_at_once_one_is_taken(world):
    key = world.ready(UPLOAD)
    calls = at_once(*[lambda: world.claim(key)] * 4)
    assert (sum(map(callable, calls)), calls.count(None), row(key).attempts) == (1, 3, 1)


@pytest.mark.slow
def test_a_worker_that_starts_recovers_a_claim_that_has_no_deadline(world, cluster):
    ((key, _),) = cluster.sql(WRITE_CLAIMS, 1, 0)
    Deadline.objects.all().delete()
    cluster.worker(FLOWS)
    eventually(lambda: marked() == 1)
    assert phase(key) == "upload_unknown"
