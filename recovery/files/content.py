"""Reading whatever users give as a file's content, a block at a time."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from pydantic import ByteSize

from recovery.errors import Invalid, TooLarge

Source = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | Iterable[bytes]

MARK = "bide-file-"  # begins each id. The triggers look for it too.
ID = MARK + "[0-9a-f]{32}"
BLOCK = 1024 * 1024


@dataclass(frozen=True)
class Copy:
    """Content in a temporary file, which stands at its start."""

    file: IO[bytes]
    size: int
    sha256: str


def as_bytes(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Invalid("content", "it holds a lone surrogate, which is not valid Unicode") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        most = ByteSize(limit).human_readable(separator=" ")
        raise TooLarge("content", f"the file is over the limit of {most}")


def _blocks(content: Any, limit: int) -> Iterator[Any]:
    if isinstance(content, os.PathLike):
        if not os.path.isfile(content):
            raise Invalid("content", f"there is no file at {os.fspath(content)}")
        _check_size(os.path.getsize(content), limit)
        with open(content, "rb") as file:
            yield from _blocks(file, limit)
    elif isinstance(content, str | bytes | bytearray | memoryview):
        yield content
    elif hasattr(content, "read"):
        if hasattr(content, "seekable") and content.seekable():
            content.seek(0)  # a buffer that has just been written stands at its end
        while (block := content.read(BLOCK)) not in (b"", ""):
            yield block
    elif isinstance(content, Iterator | list | tuple):
        yield from content
    else:
        raise Invalid("content", f"give bytes, text, a Path or an open file, not {type(content).__name__}")


@contextmanager
def copied(content: Any, limit: int) -> Iterator[Copy]:
    """Copy content of at most `limit` bytes to disk, so that its digest is that of the bytes in hand."""
    hashed = hashlib.sha256()
    with tempfile.TemporaryFile() as copy:
        for block in _blocks(content, limit):
            block = as_bytes(block) if isinstance(block, str) else block
            if not isinstance(block, bytes | bytearray | memoryview):
                raise Invalid("content", f"each piece must be bytes or text, not {type(block).__name__}")
            _check_size(copy.tell() + memoryview(block).nbytes, limit)
            hashed.update(block)
            copy.write(block)
        size = copy.tell()
        copy.seek(0)
        yield Copy(copy, size, hashed.hexdigest())
