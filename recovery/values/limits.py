"""The limits on a saved value, and on text that goes into a column."""

from typing import Any

from recovery.errors import Invalid

MAX_BYTES = 1024 * 1024
MAX_CORRECTIONS = 32 * MAX_BYTES
MAX_DEPTH = 100
MAX_NAME = 255


def check_depth(value: Any, field: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, so that shared or circular parts cannot multiply.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise Invalid(field, f"it is nested more than {MAX_DEPTH} levels deep")


def checked_text(value: Any, field: str, limit: int = MAX_NAME, *, blank: bool = False) -> str:
    """Text that goes into a column as it is, such as a key or a title."""
    if not isinstance(value, str):
        raise Invalid(field, f"it must be text, not {type(value).__name__}")
    if not blank and not value.strip():
        raise Invalid(field, "it cannot be empty")
    if len(value) > limit:
        raise Invalid(field, f"it can be at most {limit:,} characters, not {len(value):,}")
    if any(char == "\x00" or "\ud800" <= char <= "\udfff" for char in value):
        raise Invalid(field, "it cannot hold NUL or a lone surrogate")
    return value
