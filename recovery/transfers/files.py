"""A transfer's file in Django's storage. It is streamed, and a deadline removes it afterwards."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from django.core.files import File
from django.utils import timezone

from recovery.base import call_limits
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import FileAltered as FileAltered, Invalid
from recovery.files.content import BLOCK, Source, copied
from recovery.files.store import storage
from recovery.ids import new_id
from recovery.models import Queue
from recovery.runs.extension import File as BideFile
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import Transfer
from recovery.values import checked_text

T = TypeVar("T")
Content = Source | BideFile | Callable[[], Source | BideFile]

_FOLDER = "bide/transfers"
_KEEP_UNUSED = timedelta(hours=1)
_REMOVE_AGAIN = timedelta(minutes=5)
_NOT_IN_NAMES = '"*:<>?/\\|'  # OneDrive refuses these, but only after the person has clicked Allow


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    digest: str


def checked_name(name: Any) -> str:
    name = checked_text(name, "name").strip()
    if name.endswith(".") or any(char in _NOT_IN_NAMES or char < " " for char in name):
        raise Invalid(
            "name", f"it cannot end in a dot, or hold a control character or any of {_NOT_IN_NAMES}"
        )
    return str(name)


def reserve(workspace: str) -> str:
    """Choose a name in the storage. Its file is removed after an hour, unless a transfer takes it."""
    name = f"{_FOLDER}/{new_id()}"
    arm(REMOVE, name, timezone.now() + _KEEP_UNUSED, workspace=workspace)
    return name


def store(content: Content, name: str) -> StoredFile:
    """Copy the content to the storage, with its size and digest. Call it outside any transaction."""
    given = content() if callable(content) else content
    with (
        given.open() if isinstance(given, BideFile) else nullcontext(given) as source,
        copied(source, teams_conf().teams_max_file) as copy,
    ):
        if not copy.size:
            raise Invalid("content", "the file is empty")
        return StoredFile(storage().save(name, File(copy.file)), copy.size, copy.sha256)


def verify(transfer: Transfer) -> None:
    def digest(file: "File[Any]") -> str:
        hashed = hashlib.sha256()
        while block := file.read(BLOCK):
            hashed.update(block)
        return hashed.hexdigest()

    if _with_stored(transfer, digest) != transfer.digest:
        raise FileAltered("The stored file no longer matches its digest.")


def read(transfer: Transfer, start: int, end: int) -> bytes:
    def part(file: "File[Any]") -> bytes:
        file.seek(start)
        return bytes(file.read(end - start))

    chunk = _with_stored(transfer, part)
    if len(chunk) != end - start:
        raise FileAltered("The stored file no longer matches its digest.")
    return chunk


def _with_stored(transfer: Transfer, use: "Callable[[File[Any]], T]") -> T:
    def open_and_use() -> T:
        with storage().open(transfer.stored_as) as file:
            return use(file)

    try:
        return _in_storage(open_and_use)
    except FileNotFoundError:
        raise FileAltered("The stored file is missing. Do web and workers share BIDE_FILES?") from None


def _in_storage(work: Callable[[], T]) -> T:
    """The storage may be remote. It gets a claim's length, since no call to Teams could follow after that."""
    return call_limits.within(teams_conf().teams_claim.total_seconds(), work)


@deadline("transfer.remove_file", Queue.IO)
def REMOVE(key: str) -> FollowUp | None:
    """Delete a stored file. Repeating that is harmless, so it needs no claim: its deadline outlasts it."""
    if not key.startswith(f"{_FOLDER}/"):
        return None
    arm(REMOVE, key, timezone.now() + _REMOVE_AGAIN)
    return partial(_remove, key)


def _remove(name: str) -> None:
    _in_storage(partial(storage().delete, name))
    disarm(REMOVE, name)
