"""A worker's bare mirror of one branch. It is only a cache: any worker can make it again."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from sync.conf import conf
from sync.git.command import GitError, git

_UNUSED_SECONDS = 7 * 86_400
_ABSENT = "000000"
_PARTIAL_FILES = (
    *("objects/*/tmp_*", "objects/*/*.temp", "objects/pack/.tmp*", "objects/pack/*.keep"),
    *("refs/*.lock", "*.lock"),
)


def key_of(data: bytes) -> UUID:
    return UUID(bytes=hashlib.sha256(data).digest()[:16])


@dataclass(frozen=True, slots=True)
class TreeEntry:
    """A path in a git tree. `version` is git's mode and object id, or empty if the path was removed."""

    key: UUID
    path: bytes
    version: str

    @classmethod
    def of(cls, path: bytes, version: str) -> "TreeEntry":
        return cls(key_of(path), path, version)

    @property
    def is_file(self) -> bool:
        return self.version.startswith("100")

    @property
    def blob(self) -> str:
        return self.version.partition(" ")[2]


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "git"
        self.scratch = folder / "scratch"  # an SSH key lies here while git needs it
        self.reused = self.folder.exists()

    def create(self, like: str) -> None:
        """Create the mirror if it is missing. `like` is a remote object id, whose length gives the hash."""
        if not self.folder.exists():
            kind = "sha1" if len(like) == 40 else "sha256"
            git(self.folder, "init", "--quiet", "--bare", "--template=", f"--object-format={kind}")

    def discard(self) -> None:
        """Delete the mirror. Raises if it cannot, since the next slice would meet the same damage."""
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def check(self) -> None:
        """Check a reused mirror first: git reports a half-made one just as it reports a wrong URL."""
        if self.reused:
            git(self.folder, "rev-parse", "--git-dir")

    def remove_partial_files(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        for pattern in _PARTIAL_FILES:
            for path in self.folder.glob(pattern):
                path.unlink()

    def holds(self, revision: str) -> bool:
        """Whether all of a commit is here, in the history that was last fetched."""
        return self.descends("refs/tracked", revision)

    def descends(self, revision: str, ancestor: str) -> bool:
        try:
            git(self.folder, "merge-base", "--is-ancestor", ancestor, revision)
        except GitError:
            return False
        return True

    def tree(self, revision: str) -> list[TreeEntry]:
        lines = git(self.folder, "ls-tree", "-r", "-z", revision).split(b"\0")[:-1]
        return [
            TreeEntry.of(path, f"{mode} {blob}")
            for about, path in (line.split(b"\t", 1) for line in lines)
            for mode, _, blob in [about.decode().split()]
        ]

    def changes(self, base: str, revision: str) -> list[TreeEntry]:
        fields = git(self.folder, "diff-tree", "-r", "-z", "--no-renames", base, revision).split(b"\0")[:-1]
        return [
            TreeEntry.of(path, "" if mode == _ABSENT else f"{mode} {blob}")
            for about, path in zip(fields[::2], fields[1::2], strict=True)
            for _, mode, _, blob, _ in [about.decode().split()]
        ]

    def history(self, revision: str, since: str, limit: int) -> list[str]:
        span = f"{since}..{revision}" if since else revision
        return git(self.folder, "rev-list", f"--max-count={limit}", span).decode().split()

    def sizes(self, blobs: Sequence[str]) -> dict[str, int]:
        lines = self._cat("--batch-check=%(objectsize)", blobs).splitlines()
        if not all(line.isdigit() for line in lines):
            raise GitError(1, "fatal: an object is missing")
        return dict(zip(blobs, map(int, lines), strict=True))

    def contents(self, blobs: Sequence[str]) -> dict[str, bytes]:
        output, at, found = self._cat("--batch=%(objectsize)", blobs), 0, {}
        for blob in blobs:
            start = output.index(b"\n", at) + 1
            end = start + int(output[at:start])
            found[blob], at = output[start:end], end + 1
        return found

    def _cat(self, how: str, blobs: Sequence[str]) -> bytes:
        return git(self.folder, "cat-file", how, feed="\n".join(blobs).encode()) if blobs else b""


@contextmanager
def open_mirror(repository_id: UUID) -> Iterator[Mirror]:
    cache = conf().mirrors
    cache.mkdir(0o700, parents=True, exist_ok=True)
    _delete_unused(cache)
    folder = cache / f"mirror-{repository_id}"
    folder.mkdir(0o700, exist_ok=True)
    os.utime(folder, (time.time(), time.time()))
    with ExitStack() as stack:
        lock = stack.enter_context((folder / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # a worker that has lost its claim is still in there
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mirror-", dir=cache)))
        mirror = Mirror(folder)
        mirror.remove_partial_files()  # of a worker that was killed
        stack.callback(mirror.remove_partial_files)
        yield mirror


def delete_mirror(repository_id: UUID | str) -> None:
    shutil.rmtree(conf().mirrors / f"mirror-{repository_id}", ignore_errors=True)


def _delete_unused(cache: Path) -> None:
    """Delete mirrors unused for a week. This removes a deleted repository's on other machines."""
    for entry in os.scandir(cache):
        with suppress(FileNotFoundError):
            if entry.name.startswith("mirror-") and time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(entry.path, ignore_errors=True)
