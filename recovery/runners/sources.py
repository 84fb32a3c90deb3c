"""Packing a folder or a git revision as an archive with a digest. `check_stop` raises to stop the work."""

import hashlib
import os
import shutil
import tarfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from recovery.base.call_limits import AnswerTooLarge
from recovery.base.commands import run_command
from recovery.base.git_limits import FetchLimits
from recovery.base.shared_connections import release_connection
from recovery.base.threads import AbandonableThread
from recovery.runners.git_logins import Login, split_logins
from recovery.runners.public import GitRevision, LaunchFailed
from recovery.runners.sandboxes import RunnerSettings

MAX_BYTES = 2 * 1024**3
MAX_FETCH_BYTES = 20 * 1024**3  # a whole history may be fetched to find one revision
SNAPSHOT_SECONDS = 1800
_TICK_SECONDS = 0.25
_GIT_OPTIONS = (
    "-c",
    "core.logAllRefUpdates=false",
    "-c",
    "maintenance.auto=false",
    "-c",
    "fetch.unpackLimit=1",
)
_GIT_INHERITS = (
    "PATH",
    "HOME",
    "SSH_AUTH_SOCK",
    "GIT_SSH_COMMAND",
    "GIT_SSL_CAINFO",
    "https_proxy",
    "no_proxy",
)

StopCheck = Callable[[], None]


class FetchFailed(LaunchFailed):
    """Git failed, and a retry may succeed."""


def _size_counter(check_stop: StopCheck) -> Callable[[int], None]:
    total = 0

    def count(size: int) -> None:
        nonlocal total
        check_stop()
        total += size
        if total > MAX_BYTES:
            raise LaunchFailed("The source is over the limit of 2 GiB. Let the command fetch the rest.")

    return count


def _wait_until(done: Callable[[], object], check_stop: StopCheck, doing: str) -> None:
    """Poll `done`, which blocks for one tick, until the work ends, is stopped or times out."""
    give_up = time.monotonic() + SNAPSHOT_SECONDS
    while not done():
        check_stop()
        if time.monotonic() > give_up:
            raise _too_slow(doing)


def _too_slow(doing: str) -> LaunchFailed:
    return LaunchFailed(f"{doing} took over {SNAPSHOT_SECONDS / 60:g} minutes.")


def copy_folder(source: str, target: Path, launches: str, check_stop: StopCheck) -> None:
    """Copy on a thread that can be abandoned, since a read from a dead network mount never returns."""

    def stop_if_abandoned() -> None:
        if thread.outcome.cancelled():
            raise LaunchFailed("Nobody waits for this copy any more.")

    release_connection()
    thread = AbandonableThread(lambda: _copy(source, target, launches, stop_if_abandoned), "bide-copy")
    thread.start()
    try:
        _wait_until(lambda: thread.wait(_TICK_SECONDS), check_stop, f"Copying the source {source}")
    finally:
        thread.abandon()
    thread.outcome.result()


def _copy(source: str, target: Path, launches: str, check_stop: StopCheck) -> None:
    """Copy a folder, keeping links as links. Sockets, pipes and Bide's own folders are left out."""
    folder, count = Path(source).expanduser().resolve(), _size_counter(check_stop)
    if not folder.is_dir():
        raise LaunchFailed(f"The source {source} is not a folder on this worker.")
    own = {path.resolve() for path in (RunnerSettings.get().data, Path(launches), target.parent)}

    def left_out(parent: str, names: list[str]) -> list[str]:
        check_stop()
        paths = (Path(parent, name) for name in names)
        return [p.name for p in paths if p in own or not (p.is_symlink() or p.is_dir() or p.is_file())]

    def copy(original: str, duplicate: str) -> None:
        count(os.path.getsize(original))
        shutil.copy2(original, duplicate)

    try:
        shutil.copytree(
            folder, target, symlinks=True, ignore=left_out, copy_function=copy, dirs_exist_ok=True
        )
    except shutil.Error as error:
        raise LaunchFailed(f"The source could not be copied: {error.args[0][0][2]}") from None


def check_out(source: GitRevision, target: Path, check_stop: StopCheck) -> str:
    """Check out a revision and return its commit. The command can run `git diff`, but has no remote."""

    url, logins = split_logins(source.url)
    limits = FetchLimits(target / ".git", MAX_FETCH_BYTES)

    def check(pid: int) -> None:
        check_stop()
        if excess := limits.excess(pid):
            raise LaunchFailed(f"The source is too large: its server {excess}.")

    def git(*arguments: str, login: Login = logins[0]) -> str:
        return _git([f"--git-dir={target}/.git", f"--work-tree={target}", *arguments], login, check)

    def fetch(*arguments: str) -> str:
        for login in logins[:-1]:
            with suppress(FetchFailed):
                return git("fetch", "--quiet", *arguments, login=login)
        return git("fetch", "--quiet", *arguments, login=logins[-1])

    if not shutil.which("git"):
        raise LaunchFailed("The source is a git revision, but git is not installed on this worker.")
    git("init", "--quiet", "--template=")
    try:
        fetch("--depth=1", "--", url, source.revision)
        wanted = "FETCH_HEAD"
    except FetchFailed:  # only a whole history can explain a short hash, or main~2
        refs = ("+HEAD:refs/default", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        fetch("--update-head-ok", "--", url, *refs)
        git("update-ref", "--no-deref", "HEAD", "refs/default")
        wanted = source.revision
    try:
        commit = git("rev-parse", "--verify", "--end-of-options", f"{wanted}^{{commit}}")
    except FetchFailed:
        raise LaunchFailed(f"There is no such revision: {source!r}.") from None
    git("checkout", "--quiet", "--force", "--detach", commit)
    (target / ".git/FETCH_HEAD").unlink()  # it holds the URL
    return commit


def _git(arguments: list[str], login: Login, check: Callable[[int], None]) -> str:
    environment = {name: os.environ[name] for name in _GIT_INHERITS if name in os.environ}
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    environment |= login.environment
    try:
        git = run_command(["git", *_GIT_OPTIONS, *arguments], environment, SNAPSHOT_SECONDS, check=check)
    except AnswerTooLarge:
        raise FetchFailed("Git could not get the source: its messages are over 64 MiB.") from None
    except TimeoutError:
        raise _too_slow("Getting the source with git") from None
    stdout, stderr = (output.decode(errors="replace") for output in (git.stdout, git.stderr))
    if git.returncode:
        first = login.hide(stderr).strip().partition("\n")[0]
        raise FetchFailed(f"Git could not get the source: {first}")
    return stdout.strip()


def pack(snapshot: Path, archive: Path, check_stop: StopCheck) -> str:
    """Write the snapshot as a .tar.gz, and return that file's SHA-256."""
    release_connection()
    count = _size_counter(check_stop)

    def unowned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        count(member.size)
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
        for entry in sorted(snapshot.iterdir()):
            packed.add(entry, entry.name, filter=unowned)
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
