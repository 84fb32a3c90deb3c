"""Which of the user's source files a process has imported, and whether they have changed since.

The process appends each to a record as it imports it, and `bide up` reads that. So a file counts wherever it
lives and however late it is imported, and a file that is only data never does.
"""

import hashlib
import json
import os
import site
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType

RECORD = "UP_SOURCES"  # the variable that tells `config.launch` where its record is
_ROOT = Path(__file__).parents[2]
_BIDES = tuple(
    f"{_ROOT / name}/" for name in ("bide", "config", "engagement", "humantasks", "recovery", "sync")
)
_DEMO = f"{_ROOT}/config/demo/"
_INSTALLED = tuple(
    f"{folder}/"
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
_COARSEST_CLOCK = 2  # seconds: within this, two writes may leave a file with the same time


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path


def is_users(path: str) -> bool:
    return not is_installed(path) and (path.startswith(_DEMO) or not path.startswith(_BIDES))


def _content(path: str) -> str:
    try:
        found = os.stat(path)
        recent = abs(time.time() - found.st_ctime) < _COARSEST_CLOCK
        return _digest(path) if recent else _settled_digest(path, found.st_ino, found.st_ctime_ns)
    except OSError:
        return ""


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]


@lru_cache(maxsize=20_000)
def _settled_digest(path: str, inode: int, changed_at: int) -> str:
    return _digest(path)


def _modules_in(folder: str) -> str:
    with suppress(OSError):
        return " ".join(
            entry.name
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
            if entry.name.removesuffix(".py").isidentifier()
            and (
                entry.name.endswith(".py") or (entry.is_dir() and os.path.exists(f"{entry.path}/__init__.py"))
            )
        )
    return ""


def _presence(file: str) -> str:
    return "there" if os.path.exists(file) or os.path.isdir(file.removesuffix(".py")) else ""


# A package may import whichever modules it has, and a module that was not found may appear.
_FINGERPRINTS = {"file": _content, "package": _modules_in, "missing": _presence}


class Recorder:
    """Notes this process's imports in `record`. It is also the last finder, which hears of each miss."""

    def __init__(self, record: str) -> None:
        self.begin(record, os.environ.get("BIDE_FLOWS", ""))

    def begin(self, record: str, flows: str) -> None:
        self.record = record
        # An installed package counts too, if the flows are in it.
        self._packages = {module.partition(".")[0] for module in flows.split(",")} - {"config"}
        self._noted: set[tuple[str, str]] = set()

    def install(self) -> None:
        get_code = SourceFileLoader.get_code

        def noting(loader: SourceFileLoader, name: str) -> CodeType | None:
            self._importing(name or loader.name, os.path.abspath(loader.path))
            return get_code(loader, name)

        # Not a finder, which would miss a module that is loaded by its path.
        SourceFileLoader.get_code = noting  # type: ignore[method-assign,assignment]
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        for folder in map(os.path.abspath, sys.path if path is None else path):
            if is_users(f"{folder}/") and os.path.isdir(folder):
                self._note("missing", f"{folder}/{name.rpartition('.')[2]}.py")

    def _importing(self, name: str, path: str) -> None:
        if is_users(path) or (is_installed(path) and name.partition(".")[0] in self._packages):
            self._note("file", path)
            if "." in name or path.endswith("/__init__.py"):
                self._note("package", os.path.dirname(path))
            _drop_doubtful_bytecode(path)

    def _note(self, kind: str, path: str) -> None:
        if (kind, path) not in self._noted:
            self._noted.add((kind, path))
            with suppress(OSError), open(self.record, "a") as record:
                record.write(json.dumps([kind, path, _FINGERPRINTS[kind](path)]) + "\n")


def _drop_doubtful_bytecode(path: str) -> None:
    """Python trusts a .pyc if the source has the same size and time, in whole seconds, as it had then."""
    with suppress(OSError):
        cached = cache_from_source(path)
        if os.stat(cached).st_mtime < os.stat(path).st_ctime + _COARSEST_CLOCK:
            os.unlink(cached)


recorder: Recorder | None = None


def record_imports() -> None:
    """Begin the record that `bide up` asked for, if it did. A process that this one starts keeps none."""
    global recorder
    if record := os.environ.pop(RECORD, ""):
        recorder = Recorder(record)
        recorder.install()


class Sources:
    """The reader of one record."""

    def __init__(self, record: Path) -> None:
        self.record = record
        self.clear()

    def clear(self) -> None:
        self.record.parent.mkdir(exist_ok=True)
        self.record.write_bytes(b"")
        self._read = 0
        self._loaded: set[tuple[str, str, str]] = set()
        self._times: dict[str, int] = {}

    def _entries(self) -> set[tuple[str, str, str]]:
        with suppress(FileNotFoundError), self.record.open("rb") as record:
            record.seek(self._read)
            for line in record:
                if line.endswith(b"\n"):
                    self._read += len(line)
                    kind, path, fingerprint = json.loads(line)
                    self._loaded.add((kind, path, fingerprint))
        return self._loaded

    def changed(self) -> dict[str, str]:
        """The paths that no longer hold what was imported, each with a fingerprint of what it holds now."""
        return {
            path: now for kind, path, then in self._entries() if (now := _FINGERPRINTS[kind](path)) != then
        }

    def touched(self) -> dict[str, str]:
        """The files that were saved, even unchanged, since this was first asked."""
        found = {}
        for kind, path, _ in self._entries():
            with suppress(OSError):
                if kind == "file" and self._times.setdefault(path, at := os.stat(path).st_mtime_ns) != at:
                    found[path] = str(at)
        return found


def shown(path: str) -> str:
    """A path as the terminal shows it: short, and with no control characters."""
    here = f"{os.getcwd()}/"
    return "".join(letter if letter.isprintable() else "?" for letter in path.removeprefix(here))
