"""The work of a sync: fetch, index, embed.

Nothing here keeps a cursor. Each slice compares the target with what is saved, and does what is left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sync.conf import conf
from sync.failures import SyncFailed, Unfinished
from sync.git.command import GitError, GitTimeout
from sync.git.mirror import Mirror, TreeEntry, open_mirror
from sync.git.remote import Remote
from sync.index import editions
from sync.index.editions import PreparedFile
from sync.index.slices import Slice
from sync.index.vectors import embed_missing
from sync.models import Cause, Phase, Readiness, Repository, Skip, Space

MAX_FILES = 200_000
MAX_HISTORY = 50_000
BATCH_FILES = 200
_BATCH_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Ingested:
    """The result of a sync. `counts` is None if the served edition is already up to date."""

    space: Space | None
    counts: dict[str, int] | None = None


def ingest(work: Slice) -> Ingested:
    """Run one slice of a sync. Raises `Unfinished` if another slice must follow."""
    repository = work.repository
    with open_mirror(repository.id) as mirror:
        try:
            _choose_target(work, mirror)
            if repository.target_rev and repository.phase != Phase.EMBEDDING:
                _index(work, mirror)
        except (GitError, GitTimeout) as error:
            mirror.discard()
            if mirror.reused:  # a damaged cache is no failure
                raise Unfinished from None
            how = "timed out" if isinstance(error, GitTimeout) else f"exited with status {error.status}"
            raise SyncFailed(
                Cause.GIT, f"Git {how} while reading {repository.url}. Check it with `git fsck`."
            ) from None
    counts = editions.count(repository.id) if repository.target_rev else None
    if counts and not counts["chunks"] and any(counts[kind] for kind in Skip.values):
        skipped = ", ".join(f"{counts[kind]} {kind}" for kind in Skip.values if counts[kind])
        raise SyncFailed(
            Cause.GIT,
            f"The branch {repository.tracked_branch} has no text to index. Skipped files: {skipped}.",
        )
    return Ingested(embed_missing(work), counts)


def _choose_target(work: Slice, mirror: Mirror) -> None:
    """Choose the revision to index. It is kept across slices, so a busy branch cannot starve a sync."""
    repository = work.repository
    resuming = repository.phase != Phase.FETCHING
    if repository.phase == Phase.EMBEDDING or (resuming and mirror.holds(repository.target_rev)):
        return
    base, unfinished = repository.last_ingested_rev, repository.target_rev
    limit_changed = repository.max_file_bytes != conf().sync_max_file_bytes
    head = _fetch(work, mirror, unless_at="" if unfinished or limit_changed else base)
    if not head or (resuming and mirror.holds(unfinished)):
        return
    # What was saved for another target can be reused, but only a comparison of every path shows how.
    retargeted = bool(unfinished) and (unfinished != head or repository.full_snapshot)
    full = retargeted or limit_changed or not (base and mirror.descends(head, base))
    if limit_changed:
        stale = editions.next_files(repository.id).filter(skipped=Skip.OVERSIZED)
        work.save(lambda: stale.update(version=""))
    work.save(target_rev=head, full_snapshot=full, max_file_bytes=conf().sync_max_file_bytes, progress_done=0)


def _fetch(work: Slice, mirror: Mirror, unless_at: str) -> str:
    """Fetch the branch and return its head. Empty if there is nothing new, or no commit yet."""
    repository = work.repository
    mirror.check()
    remote = Remote(repository, mirror)
    heads, default = remote.branches()
    work.save(access_readiness=Readiness.READY, host_key=remote.host_key)
    if not heads and not repository.last_ingested_rev and not repository.target_rev:
        return ""
    only = next(iter(heads)) if len(heads) == 1 else ""
    branch = repository.branch or (default if default in heads else only)
    if branch not in heads:
        missing = f"The branch {branch!r} does not exist" if branch else "No default branch is set"
        raise SyncFailed(
            Cause.GIT,
            f"{missing} at {repository.url}. Its branches: {', '.join(sorted(heads)[:10]) or 'none'}.",
        )
    work.save(tracked_branch=branch)
    if heads[branch] == unless_at:
        return ""
    mirror.create(like=heads[branch])
    return remote.fetch(branch)


def _index(work: Slice, mirror: Mirror) -> None:
    repository = work.repository
    left = (
        _remaining_of_snapshot(repository, mirror)
        if repository.full_snapshot
        else _remaining_of_changes(repository, mirror)
    )
    work.begin(Phase.INDEXING, len(left))
    for entries, sizes in _batches(left, mirror):
        work.before_batch()
        files = _prepare_files(entries, sizes, mirror)
        work.save_batch(partial(editions.save_files, repository, files), len(files))
    since = "" if repository.full_snapshot else repository.last_ingested_rev
    commits = mirror.history(repository.target_rev, since, MAX_HISTORY)
    work.save(lambda: editions.save_history(repository, commits))


def _check_size(files: int) -> None:
    if files > MAX_FILES:
        raise SyncFailed(Cause.GIT, f"The branch has {files:,} files, and the limit is {MAX_FILES:,}.")


def _remaining_of_snapshot(repository: Repository, mirror: Mirror) -> list[TreeEntry]:
    tree = {entry.key: entry for entry in mirror.tree(repository.target_rev)}
    _check_size(len(tree))
    saved = dict(editions.next_files(repository.id).values_list("path_key", "version"))
    gone = [TreeEntry(key, b"", "") for key in saved.keys() - tree.keys()]
    return gone + [entry for key, entry in tree.items() if saved.get(key) != entry.version]


def _remaining_of_changes(repository: Repository, mirror: Mirror) -> list[TreeEntry]:
    changes = {
        entry.key: entry for entry in mirror.changes(repository.last_ingested_rev, repository.target_rev)
    }
    files = editions.next_files(repository.id)
    saved = dict(files.filter(path_key__in=changes).values_list("path_key", "version"))
    left = [entry for key, entry in changes.items() if saved.get(key, "") != entry.version]
    _check_size(files.count() + sum((entry.key not in saved) - (not entry.version) for entry in left))
    return left


def _batches(
    entries: Sequence[TreeEntry], mirror: Mirror
) -> Iterator[tuple[list[TreeEntry], dict[str, int]]]:
    """Split entries into batches of bounded count and bytes. Each comes with its readable blobs' sizes."""
    limit = conf().sync_max_file_bytes
    for start in range(0, len(entries), BATCH_FILES):
        some = entries[start : start + BATCH_FILES]
        measured = mirror.sizes([entry.blob for entry in some if entry.is_file])
        sizes = {blob: size for blob, size in measured.items() if size <= limit}
        batch: list[TreeEntry] = []
        held = 0
        for entry in some:
            if held >= _BATCH_BYTES:
                yield batch, sizes
                batch, held = [], 0
            batch.append(entry)
            held += sizes.get(entry.blob, 0)
        yield batch, sizes


def _prepare_files(entries: list[TreeEntry], sizes: dict[str, int], mirror: Mirror) -> list[PreparedFile]:
    contents = mirror.contents([entry.blob for entry in entries if entry.is_file and entry.blob in sizes])
    return [
        PreparedFile.of(entry, contents[entry.blob])
        if entry.is_file and entry.blob in contents
        else PreparedFile(entry, Skip.OVERSIZED if entry.is_file else Skip.LINKED)
        for entry in entries
    ]
