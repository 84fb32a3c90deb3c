import pytest
from django.db import connection

import bide
import sync.flows
from recovery.auth.feature_gates import Gate
from recovery.deadlines import queues
from recovery.models import Receipt, Workspace
from recovery.runs.lifecycle import retry_run
from sync import repositories
from sync.models import IndexWait
from sync.schedule import waits
from tests.support.api import person
from tests.support.flows import as_flow, beside_a_failure
from tests.support.forms import Page
from tests.sync.factories import indexed_repository


@pytest.fixture
def wait(flows):
    @as_flow
    def waiting(revision: str | None, timeout: str | None) -> str:
        return bide.indexed("handbook", revision=revision, timeout=timeout)

    return lambda revision=None, timeout=None, **options: flows.start(
        waiting, {"revision": revision, "timeout": timeout}, **options
    )


def test_an_indexed_revision_returns_at_once(origin, track, wait):
    older, head = origin.commit({"a": "one"}), origin.commit({"a": "two"})
    track(origin)
    for revision in (head, older, f" {older[:7].upper()}\n", None):
        run = wait(revision)
        assert (run.result, run.row.segments.count()) == (head, 1)


def test_each_waiting_run_gets_one_receipt(origin, track, wait, monkeypatch):
    monkeypatch.setattr(waits, "_PAGE", 2)
    repo = track(origin)
    passed, head = origin.commit({"a": "one"}), origin.commit({"a": "two"})
    runs, never = [wait(revision) for revision in (head, head, head[:9], passed, passed)], wait("f" * 40)
    assert runs[0].reason.startswith(
        f"It is waiting for the repository “handbook” to be indexed at {head[:12]}."
    )
    assert "Press Sync now" in never.reason
    repo.sync()
    repo.sync()
    assert ([run.result for run in runs], never.status) == ([head] * 5, "waiting")
    assert "Its last sync found no commit ffffffffffff on the branch" in never.reason
    assert sorted(Receipt.objects.values_list("wait__run_id", flat=True)) == [run.id for run in runs]


def test_a_revision_that_is_not_embedded_yet_does_not_wake(origin, provider, track, wait, flows):
    revision = origin.commit({"a": "text"})
    provider.fail()
    track(origin)
    runs = [wait(revision), wait()]
    flows.advance("31s")
    assert [run.status for run in runs] == ["waiting"] * 2
    provider.repair()
    flows.advance("1m")
    assert [run.result for run in runs] == [revision] * 2


def test_a_revision_that_was_forced_away_times_out(origin, track, wait, flows):
    gone = origin.commit({"a": "one"})
    repo = track(origin)
    origin.commit({"a": "two"}, "--amend")
    repo.sync()
    run, cancelled = wait(gone, "5m"), wait(gone)
    flows.cancel(cancelled)
    flows.advance("5m")
    assert (run.status, "TimedOut" in run.reason, IndexWait.objects.count()) == ("failed", True, 0)


def test_deleting_the_repository_ends_its_waits(origin, track, wait, flows):
    repo = track(origin)
    run = wait("f" * 40)
    repositories.delete_repository(repo.id)
    flows.settle()
    assert "Gone: The repository was deleted" in run.reason


def test_a_bad_wait_names_its_cause(origin, track, wait):
    Workspace.objects.create(name="other")
    track(origin)
    assert "no repository 'handbook' in the workspace other" in wait(workspace="other").reason
    assert "not a branch or tag" in wait("main").reason


def test_the_gate_stops_new_waits_only(origin, track, wait, flows):
    repo = track(origin)
    revision = origin.commit({"a": "needle"})
    parked = wait(revision)
    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(False)
    refused = wait(revision)
    repo.sync()
    assert (parked.result, refused.status) == (revision, "failed")
    assert "Knowledge lifecycle waits" in refused.reason
    assert [hit.path for hit in bide.search("needle")] == ["a"]

    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(True)
    retry_run(refused.id)
    flows.settle()
    assert refused.result == revision


def test_a_search_in_a_flow_is_recorded(origin, track, flows):
    @as_flow
    def searching() -> list[bide.Hit]:
        hits = bide.search("needle", repo="handbook")
        bide.sleep("1m")
        return hits

    Workspace.objects.create(name="other")
    revision = origin.commit({"a": "needle"})
    repo = track(origin, workspace="other")
    run = flows.start(searching, workspace="other")
    origin.commit({"a": "gone"})
    repo.sync()
    flows.advance("1m")
    assert run.result == [bide.Hit("handbook", "a", (1, 1), revision, "needle", 1.0)]


def test_a_search_that_loses_its_connection_does_not_fail_the_run(transactional_db, flows, monkeypatch):
    indexed_repository({"a": "needle"})
    search, cuts = sync.flows.search_workspace, ["SELECT pg_terminate_backend(pg_backend_pid())"]

    def cut_once(*arguments, **options):
        if cuts:
            connection.cursor().execute(cuts.pop())
        return search(*arguments, **options)

    monkeypatch.setattr(sync.flows, "search_workspace", cut_once)
    run = flows.start(as_flow(lambda: [hit.path for hit in bide.search("needle")]))
    assert (run.status, run.result, cuts) == ("succeeded", ["a"], [])


@pytest.mark.parametrize("refusal", [bide.NotFound, bide.Forbidden])
def test_a_refusal_that_the_flow_caught_is_the_same_on_replay(origin, track, flows, refusal):
    @as_flow
    def catching() -> str:
        try:
            outcome = bide.indexed("handbook")
        except refusal:
            outcome = "refused"
        bide.sleep("1m")
        return outcome

    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(refusal is bide.NotFound)
    run = flows.start(catching)
    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(True)
    origin.commit({"a": "text"})
    track(origin)
    flows.advance("1m")
    assert run.result == "refused"


def test_a_retry_reopens_a_wait_that_the_failure_withdrew(flows, origin, track):
    repo, head = track(origin), origin.commit({"a": "one"})
    run, mend = beside_a_failure(flows, lambda: bide.indexed.aio("handbook", head))
    mend()
    retry_run(run.id)
    flows.settle()
    assert run.status == "waiting"
    repo.sync()
    assert run.result == head


def test_a_waiting_run_gives_the_repositorys_own_failure(root, track, wait):
    repo = track(str(root / "absent"))
    run = wait()
    assert repo.stop_reason and repo.stop_reason in run.reason
    assert f"/admin/sync/repository/{repo.id}/change/" in run.reason
    repo.change(enabled=False)
    assert "The repository “handbook” is disabled." in run.reason


def test_the_admin_shows_the_waiting_runs_before_a_rename_or_a_deletion(origin, track, wait, client):
    origin.commit({"a": "one"})
    repo, run = track(origin), wait("f" * 40)
    client.force_login(person("olga", "admin"))
    url = f"/admin/sync/repository/{repo.id}/do"
    assert str(run.id) in client.get(f"{url}/delete/").text
    assert "nothing was changed" in Page(client, f"{url}/edit/").submit().text
    asked = Page(client, f"{url}/edit/").then(name="manual")
    assert "know it as handbook" in asked.response.text
    assert "The repository manual is saved" in asked.submit(_despite_dependents=True).text


def test_a_waiting_run_says_that_its_repository_is_still_syncing(origin, track, wait):
    revision = origin.commit({"a": "text"})
    queues.pause(["io"])
    track(origin)
    assert "The run goes on once a sync has the revision." in wait(revision).reason
