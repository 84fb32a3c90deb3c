"""pydantic's secret types inside a value: finding, masking and revealing them."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from pydantic import SecretBytes, SecretStr

from recovery.values.parts import SECRETS, replaced, walk

T = TypeVar("T")

MASK = "**********"
_SHORTEST_SOUGHT = 4  # masking a shorter one would shred the text round it


def holds_secret(value: Any) -> bool:
    return any(isinstance(item, SECRETS) for item in walk(value))


def masked(value: Any) -> Any:
    """The value with the mask inside each secret, so that no serializer can write the real one."""

    def mask(item: Any) -> Any:
        if not isinstance(item, SECRETS):
            return item
        note_secrets(item)
        # Not its own class, whose `_display` may need the real one.
        return SecretBytes(MASK.encode()) if isinstance(item, SecretBytes) else SecretStr(MASK)

    return replaced(value, mask)


def revealed(value: Any) -> Any:
    return replaced(value, lambda item: item.get_secret_value() if isinstance(item, SECRETS) else item)


def with_secrets(data: Any, source: Any) -> Any:
    """JSON data, with the secrets that are at the same places in `source`, from which it was written."""
    if isinstance(source, SECRETS):
        return source
    if isinstance(data, dict) and isinstance(source, dict):
        by_position = dict(zip(data, source.values(), strict=False)) if len(data) == len(source) else {}
        return {key: with_secrets(item, source.get(key, by_position.get(key))) for key, item in data.items()}
    if isinstance(data, list) and isinstance(source, list | tuple) and len(data) == len(source):
        return [with_secrets(*pair) for pair in zip(data, source, strict=True)]
    return data


def spellings(secret: str) -> set[str]:
    """The secret as it is, and as it is quoted in a URL, by `repr` or in JSON, also one within another."""
    data = secret.encode(errors="backslashreplace")
    forms = {secret, ascii(secret)[1:-1], repr(data)[2:-1]}
    for _ in range(2):
        for one in list(forms):
            # `repr` escapes an apostrophe only in a text that also has a quotation mark.
            forms |= {repr(one)[1:-1], repr(one + '"')[1:-2]}
            forms |= {json.dumps(one, ensure_ascii=only)[1:-1] for only in (True, False)}
    return forms | {quote(data), quote(data, safe=""), quote_plus(data)}


class MetSecrets:
    """The secrets that one pass of a flow has met. Its steps' threads share it."""

    def __init__(self) -> None:
        self._met: set[str] = set()
        self._unspelt: list[str] = []  # spelling waits until there is a text to mask
        self._texts: list[str] = []
        self._lock = threading.RLock()  # a finalizer may print at any moment

    def add(self, value: Any) -> None:
        """Remember the secrets in a value, whole and line by line."""
        with suppress(Exception):  # users' code has had the value, and may still be changing it
            for held in (item.get_secret_value() for item in walk(value) if isinstance(item, SECRETS)):
                text = held.decode(errors="replace") if isinstance(held, bytes) else str(held)
                found = {text, *map(str.strip, text.splitlines())}
                if isinstance(held, bytes):
                    found.add(repr(held)[2:-1])
                with self._lock:
                    self._unspelt += [one for one in found - self._met if len(one) >= _SHORTEST_SOUGHT]
                    self._met |= found

    @property
    def texts(self) -> list[str]:
        """Every spelling of each, longest first."""
        with self._lock:
            if self._unspelt:
                new, self._unspelt = self._unspelt, []
                forms = {form for one in new for form in spellings(one)}
                self._texts = sorted([*self._texts, *forms], key=len, reverse=True)
            return self._texts


MET_SECRETS: ContextVar[MetSecrets | None] = ContextVar("bide_secrets", default=None)


def note_secrets(value: T) -> T:
    """Have the secrets in a value masked in whatever the calling run logs or raises from now on."""
    if met := MET_SECRETS.get():
        met.add(value)
    return value


def mask_text(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
