import os
import shutil

import pytest

from recovery.base.invariants import INVARIANTS
from recovery.base.shutdown import set_draining
from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline
from sync import repositories
from sync.git.mirror import TreeEntry
from sync.index import editions, ingest
from sync.index.passages import Passage
from sync.models import Chunk, Commit, Embedding, File, Repository
from tests.sync.origins import Origin


def one_slice():
    due = Deadline.objects.get(kind="sync.due")
    fire(due.kind, due.key, str(due.token))


@pytest.fixture
def small_slices(settings, monkeypatch):
    settings.BIDE_SYNC_SLICE = 0
    monkeypatch.setattr(ingest, "BATCH_FILES", 2)


def test_the_index_mirrors_the_branch(origin, track):
    first = origin.commit({"keep": "steady", "edit": "before", "drop": "doomed", "old/name": "moved"})
    repo = track(origin)
    assert (repo.status, repo.last_ingested_rev, repo.branch) == ("ok", first, "main")
    untouched = File.objects.get(path="keep").id

    second = origin.commit({"edit": "after", "drop": None, "old/name": None, "new/name": "moved"})
    origin.git("switch", "-qc", "other")
    origin.commit({"elsewhere": "untracked"})
    origin.git("switch", "-q", "main")
    repo.sync()

    found = {word: repo.find(word) for word in ("steady", "before", "after", "doomed", "moved", "untracked")}
    assert {word: paths for word, paths in found.items() if paths} == {
        "steady": ["keep"],
        "after": ["edit"],
        "moved": ["new/name"],
    }
    assert (repo.last_ingested_rev, repo.row.full_snapshot) == (second, False)
    assert File.objects.get(path="keep").id == untouched
    assert (File.objects.count(), Chunk.objects.count()) == (3, 3)
    assert not [broken.breach for broken in INVARIANTS if broken.rows().exists()]


def test_a_force_push_takes_a_full_snapshot(origin, track):
    base = origin.commit({"keep": "steady"})
    origin.commit({"leak": "regretted"})
    repo = track(origin)
    origin.git("reset", "-q", "--hard", base)
    rewritten = origin.commit({"fresh": "replacement"})
    repo.sync()
    assert (repo.last_ingested_rev, repo.row.full_snapshot) == (rewritten, True)
    assert (repo.find("regretted"), repo.find("replacement"), repo.find("steady")) == (
        [],
        ["fresh"],
        ["keep"],
    )
    assert set(Commit.objects.values_list("sha", flat=True)) == {base, rewritten}


def test_binary_oversized_and_linked_files_are_skipped_and_counted(origin, track, settings, tmp_path):
    settings.BIDE_SYNC_MAX_FILE_BYTES = 1000
    (tmp_path / "outside").write_text("needle")
    (origin.path / "needle-link").symlink_to(tmp_path / "outside")
    Origin(origin.path / "module").commit({"inner": "needle"})
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1 needle\n"
    origin.commit({"text": "needle", "image": b"needle\0", "large": "needle " * 200, "video": pointer})
    repo = track(origin)
    assert repo.find("needle") == ["text"]
    assert repo.counts == {"files": 1, "chunks": 1, "binary": 1, "oversized": 1, "linked": 3}

    settings.BIDE_SYNC_MAX_FILE_BYTES = 2000
    repo.sync()
    assert set(repo.find("needle")) == {"text", "large"}


def test_odd_names_and_bytes_are_indexed(origin, track):
    names = [
        "-rf",
        "a b\tc\nd",
        "é/ü.txt",
        '"quoted"',
        "/".join(f"{n}{os.urandom(90).hex()}" for n in range(17)),
    ]
    origin.commit(
        {**dict.fromkeys(names, "needle"), "marked": b"\xef\xbb\xbfneedle\r\n", "old": b"caf\xe9 needle"}
    )
    assert sorted(track(origin).find("needle")) == sorted([*names, "marked", "old"])
    assert Chunk.objects.get(file__path="marked").text == "needle"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_text_is_read_as_windows_tools_save_it(encoding):
    draft = editions.PreparedFile.of(TreeEntry.of(b"a", "1"), "first\r\ncafé\r\n".encode(encoding))
    assert [passage for passage, _ in draft.chunks] == [Passage(1, 2, "first\ncafé")]


@pytest.mark.parametrize("content", [b"\0asm\1\0\0\0", b"\0\0\0\x18ftypmp42", b"\xff\xfe\0\xd8a\0", b"ab\0"])
def test_binary_that_begins_like_wide_text_is_still_binary(content):
    assert editions.PreparedFile.of(TreeEntry.of(b"a", "1"), content).skipped == "binary"


def test_a_repository_with_sha256_ids_syncs(root, track):
    origin = Origin(root / "new", "--object-format=sha256")
    revision = origin.commit({"a": "needle"})
    assert track(origin).last_ingested_rev == revision


def test_an_empty_result_is_a_success_only_for_an_empty_repository(origin, track):
    repo = track(origin)
    assert (repo.status, repo.last_ingested_rev) == ("ok", None)
    good = origin.commit({"text": "needle"})
    repo.sync()

    origin.commit({"text": None, "image": b"\0"})
    repo.sync()
    assert (repo.status, repo.failure_class, repo.last_ingested_rev) == ("backoff-suppressed", "git", good)
    assert "no text to index. Skipped files: 1 binary" in repo.stop_reason
    assert repo.find("needle") == ["text"]

    emptied = origin.commit({"image": None})
    repo.sync()
    assert (repo.status, repo.last_ingested_rev, repo.find("needle")) == ("ok", emptied, [])


def test_a_branch_that_vanishes_keeps_its_index(origin, track):
    origin.commit({"text": "needle"})
    repo = track(origin, branch="main")
    origin.git("update-ref", "-d", "refs/heads/main")
    repo.sync()
    assert "'main' does not exist" in repo.stop_reason
    assert repo.find("needle") == ["text"]


def test_too_many_files_are_refused(origin, track, monkeypatch):
    monkeypatch.setattr(ingest, "MAX_FILES", 2)
    origin.commit({"a": "x", "b": "x"})
    repo = track(origin)
    origin.commit({"c": "x"})
    repo.sync()
    assert repo.stop_reason == "The branch has 3 files, and the limit is 2."


def test_slices_save_their_progress_and_any_worker_carries_on(origin, track, flows, settings, small_slices):
    first = origin.commit({"a": "before"})
    repo = track(origin)
    second = origin.commit(dict.fromkeys("abcde", "after"))
    repositories.sync_now(repo.id)
    one_slice()
    assert (repo.status, repo.summary) == ("syncing", "It is indexing: 2 of 5 files.")
    assert (repo.find("before"), repo.find("after"), repo.last_ingested_rev) == (["a"], [], first)

    saved = set(File.objects.filter(added_in=2).values_list("id", flat=True))
    origin.commit({"later": "newest"})
    shutil.rmtree(settings.BIDE_SYNC_CACHE)
    one_slice()
    assert repo.progress.done == 4
    flows.settle()
    assert (repo.last_ingested_rev, sorted(repo.find("after"))) == (second, list("abcde"))
    assert saved < set(File.objects.values_list("id", flat=True))


def test_a_target_that_is_rewritten_between_slices_leaves_no_trace(
    origin, track, flows, settings, small_slices
):
    base = origin.commit({"a": "before"})
    repo = track(origin)
    origin.commit(dict.fromkeys("abcde", "regretted"))
    repositories.sync_now(repo.id)
    one_slice()
    origin.git("reset", "-q", "--hard", base)
    final = origin.commit({"z": "final"})
    shutil.rmtree(settings.BIDE_SYNC_CACHE)
    flows.settle()
    assert (repo.last_ingested_rev, repo.find("regretted"), repo.find("before")) == (final, [], ["a"])


def test_a_push_during_a_sync_is_not_lost(origin, track, flows, small_slices):
    repo = track(origin)
    origin.commit(dict.fromkeys("abcde", "text"))
    repositories.sync_now(repo.id)
    one_slice()
    newest = origin.commit({"later": "newest"})
    assert repositories.pushed(repo.id, "refs/heads/main", newest) == "scheduled"
    flows.settle()
    assert repo.last_ingested_rev == newest


def test_a_worker_that_is_stopping_hands_the_sync_back(origin, track, flows):
    repo = track(origin)
    revision = origin.commit({"a": "text"})
    repositories.sync_now(repo.id)
    set_draining()
    try:
        one_slice()
    finally:
        set_draining(False)
    assert (repo.status, repo.consecutive_failures, repo.row.attempt_id) == ("syncing", 0, None)
    flows.settle()
    assert repo.last_ingested_rev == revision


def test_a_slice_that_has_lost_its_claim_writes_nothing(origin, track, monkeypatch):
    repo = track(origin)
    origin.commit({"a": "text"})
    draft = editions.PreparedFile.of

    def disable_first(*given):
        repositories.change_repository(repo.id, enabled=False)
        return draft(*given)

    monkeypatch.setattr(editions.PreparedFile, "of", disable_first)
    repo.sync()
    assert (repo.status, repo.next_due_at, File.objects.count()) == ("disabled", None, 0)


def test_a_damaged_mirror_is_made_again(origin, track, settings):
    origin.commit({"a": "before"})
    repo = track(origin)
    for pack in settings.BIDE_SYNC_CACHE.rglob("*.pack"):
        pack.chmod(0o600)
        pack.write_bytes(b"ruined")
    revision = origin.commit({"b": "after"})
    repo.sync()
    assert (repo.status, repo.last_ingested_rev) == ("ok", revision)


@pytest.mark.parametrize("ruined", ["HEAD", "config"])
def test_a_half_made_mirror_is_not_taken_for_a_wrong_url(origin, track, settings, ruined):
    origin.commit({"a": "before"})
    repo = track(origin)
    (settings.BIDE_SYNC_CACHE / f"mirror-{repo.id}/git" / ruined).write_text("[cut")
    revision = origin.commit({"b": "after"})
    repo.sync()
    assert (repo.stop_reason, repo.last_ingested_rev) == (None, revision)


def test_a_damaged_mirror_that_cannot_be_removed_is_a_failure_and_no_loop(origin, track, settings):
    repo = track(origin)
    (settings.BIDE_SYNC_CACHE / f"mirror-{repo.id}/git").write_text("a file is in the way")
    repositories.sync_now(repo.id)
    one_slice()
    assert (repo.status, repo.failure_class) == ("backoff-suppressed", "storage")


def test_a_cache_that_cannot_be_written_is_a_storage_failure(origin, track, settings):
    settings.BIDE_SYNC_CACHE.write_text("a file is in the way")
    repo = track(origin)
    assert (repo.failure_class, repo.recovery_state) == ("storage", "ordinary-backoff")
    assert "mirror cache" in repo.stop_reason


def test_deleting_a_repository_leaves_nothing(origin, track, flows, provider, settings):
    origin.commit({"a": "text"})
    repositories.delete_repository(track(origin).id)
    flows.settle()
    assert not any(table.objects.exists() for table in (Repository, File, Chunk, Commit, Embedding))
    assert not Deadline.objects.filter(kind__startswith="sync").exists()
    assert not list(settings.BIDE_SYNC_CACHE.iterdir())
