"""Checking what `bide.launch` is given, before anything is saved."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from recovery.errors import Invalid, TooLarge
from recovery.runners.public import GitRevision
from recovery.runners.remote.root import MOST_FILES
from recovery.values import checked_text

_MAX_BYTES = 128 * 1024 - 1  # Linux's limit on one argument or variable
_MAX_TOTAL_BYTES = 512 * 1024
_SET_BY_BIDE = ("BIDE_LAUNCH", "BIDE_ATTEMPT", "BIDE_RUNNER", "BIDE_CHECKPOINT")


def _checked_word(value: Any, field: str, *, blank: bool = True) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)
    return checked_text(value, field, _MAX_BYTES, blank=blank)


def _check_sizes(words: Sequence[str], field: str) -> None:
    sizes = [len(word.encode()) for word in words]
    if max(sizes, default=0) > _MAX_BYTES or sum(sizes) + 9 * len(sizes) > _MAX_TOTAL_BYTES:
        raise TooLarge(field, "each must be under 128 KiB, and all under 512 KiB: put the rest in the source")


def checked_argv(argv: Any) -> list[str]:
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence) or not argv:
        raise Invalid("argv", 'give a list, such as ["make", "test"] or ["sh", "-c", "make | tee log"]')
    words = [_checked_word(word, f"argv.{place}", blank=place > 0) for place, word in enumerate(argv)]
    _check_sizes(words, "argv")
    return words


def checked_env(env: Any) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise Invalid("env", "give a mapping of names to values")
    checked = {}
    for name, value in (env or {}).items():
        if "=" in checked_text(name, "env"):
            raise Invalid("env", "a variable's name cannot hold =")
        if name in _SET_BY_BIDE:
            raise Invalid("env", f"Bide sets {name} itself")
        checked[name] = _checked_word(value, f"env.{name}")
    _check_sizes([f"{name}={value}" for name, value in checked.items()], "env")
    return checked


def checked_files(files: Any) -> list[str]:
    listed = [files] if isinstance(files, str | os.PathLike) else files or []
    if not isinstance(listed, Sequence) or len(listed) > MOST_FILES:
        raise Invalid("files", f"give a list of at most {MOST_FILES:,} paths or patterns")
    patterns = []
    for file in listed:
        path = PurePosixPath(checked_text(_checked_word(file, "files"), "files", 1000))
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise Invalid("files", f"{path} is not a file inside the working folder")
        if any("**" in part and part != "**" for part in path.parts):
            raise Invalid("files", f"in {path}, ** must stand alone between slashes")
        patterns.append(str(path / "*" if path.name == "**" else path))
    return patterns


def checked_source(source: Any) -> GitRevision | str | None:
    if source is None:
        return None
    if isinstance(source, GitRevision):
        url = _checked_word(source.url, "source.url", blank=False).strip()
        revision = checked_text(source.revision, "source.revision").strip()
        if re.search(r"^[-+]|[:*\s]", revision):
            raise Invalid("source.revision", "give a branch, a tag or a commit")
        return GitRevision(url, revision)
    folder = _checked_word(source, "source", blank=False)
    if re.match(r"\s*(\w+://|[\w.-]+@[\w.-]+:)", folder):
        raise Invalid("source", "for a repository, give bide.GitRevision(url, revision)")
    return folder
