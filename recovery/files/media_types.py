"""Telling, by its first bytes, whether a file is one that a page can safely show. Its name says nothing."""

import logging
import re
from functools import lru_cache

from recovery.files import store

logger = logging.getLogger(__name__)

PDF = "application/pdf"
HEAD = 1024
_LARGEST_SHOWN = 100 * 1024**2
# SVG is not among them, since it can hold a script.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/avif": rb"....ftypavif",
    "image/bmp": rb"BM....\0\0\0\0",
    PDF: rb"[^<]*%PDF-\d",  # some programs write a few bytes before the header
}


def of_content(head: bytes) -> str:
    """The media type of an image or a PDF, or else ""."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), "")


def of_stored(id: str, size: int) -> str:
    try:
        return _of_stored(id) if size <= _LARGEST_SHOWN else ""
    except Exception:  # each storage has errors of its own, and the page must open without the file
        logger.warning("The file %s could not be read.", id, exc_info=True)
        return ""


@lru_cache(maxsize=4096)  # a file never changes
def _of_stored(id: str) -> str:
    with store.storage().open(store.path_of(id)) as file:
        return of_content(file.read(HEAD))
