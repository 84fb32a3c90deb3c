"""A transfer's file in Django's storage. It is streamed, and a deadline removes it afterwards."""

import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import IO, Any, TypeVar

from django.core.files import File
from django.core.files.storage import default_storage
from django.utils import timezone

from recovery.base import call_limits
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import Invalid, TooLarge
from recovery.ids import new_id
from recovery.models import Queue
from recovery.transfers.conf import teams_conf
from recovery.transfers.models import Transfer
from recovery.values import checked_text

T = TypeVar("T")
Source = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]
Content = Source | Callable[[], Source]

_FOLDER = "bide/transfers"
_BLOCK = 1024 * 1024
_KEEP_UNUSED = timedelta(hours=1)
_REMOVE_AGAIN = timedelta(minutes=5)
_NOT_IN_NAMES = '"*:<>?/\\|'  # OneDrive refuses these, but only after the person has clicked Allow


class FileAltered(Exception):
    """The stored file is missing, or is not the one that was sent."""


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


def as_bytes(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Invalid("content", "it holds a lone surrogate, which is not valid Unicode") from None


@contextmanager
def _opened(content: Any) -> Iterator[Any]:
    content = content() if callable(content) else content
    if isinstance(content, os.PathLike):
        if not os.path.isfile(content):
            raise Invalid("content", f"there is no file at {os.fspath(content)}")
        with open(content, "rb") as file:
            yield file
    elif isinstance(content, str | bytes | bytearray | memoryview):
        yield io.BytesIO(as_bytes(content) if isinstance(content, str) else content)
    elif hasattr(content, "read"):
        if hasattr(content, "seekable") and content.seekable():
            content.seek(0)  # a buffer that has just been written stands at its end
        yield content
    else:
        raise Invalid("content", f"give bytes, text, a Path or an open file, not {type(content).__name__}")


def reserve(workspace: str) -> str:
    """Choose a name in the storage. Its file is removed after an hour, unless a transfer takes it."""
    name = f"{_FOLDER}/{new_id()}"
    arm(REMOVE, name, timezone.now() + _KEEP_UNUSED, workspace=workspace)
    return name


def store(content: Content, name: str) -> StoredFile:
    """Copy the content to the storage, with its size and digest. Call it outside any transaction."""
    limit, hashed = teams_conf().teams_max_file, hashlib.sha256()
    with _opened(content) as source, tempfile.TemporaryFile() as copy:
        while block := source.read(_BLOCK):
            block = as_bytes(block) if isinstance(block, str) else block
            hashed.update(block)
            copy.write(block)
            if copy.tell() > limit:
                raise TooLarge(
                    "content", f"the file is over the limit of {limit.human_readable(separator=' ')}"
                )
        size = copy.tell()
        if not size:
            raise Invalid("content", "the file is empty")
        copy.seek(0)
        return StoredFile(default_storage.save(name, File(copy)), size, hashed.hexdigest())


def verify(transfer: Transfer) -> None:
    def digest(file: "File[Any]") -> str:
        hashed = hashlib.sha256()
        while block := file.read(_BLOCK):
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
        with default_storage.open(transfer.stored_as) as file:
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
    _in_storage(partial(default_storage.delete, name))
    disarm(REMOVE, name)
