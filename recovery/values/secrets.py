"""pydantic's secret types inside a value: finding, masking and revealing them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import SecretBytes, SecretStr

from recovery.values.parts import SECRETS, replaced, walk

MASK = "**********"
_SHORTEST_SOUGHT = 4  # masking a shorter one would shred the text round it


def holds_secret(value: Any) -> bool:
    return any(isinstance(item, SECRETS) for item in walk(value))


def masked(value: Any) -> Any:
    """The value with the mask inside each secret, so that no serializer can write the real one."""

    def mask(item: Any) -> Any:
        if not isinstance(item, SECRETS):
            return item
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


def secret_texts(value: Any) -> list[str]:
    """The secrets in a value, whole, line by line and as `repr` quotes them, longest first."""
    texts: set[str] = set()
    with suppress(Exception):  # users' code has had the value, and may still be changing it
        for held in (item.get_secret_value() for item in walk(value) if isinstance(item, SECRETS)):
            text = held.decode(errors="replace") if isinstance(held, bytes) else str(held)
            quoted = repr(held if isinstance(held, bytes) else text).removeprefix("b")[1:-1]
            texts |= {text, quoted, *map(str.strip, text.splitlines())}
    return sorted((text for text in texts if len(text) >= _SHORTEST_SOUGHT), key=len, reverse=True)


def mask_text(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
