"""The limits on a saved value."""

from typing import Any

from recovery.errors import Invalid

MAX_BYTES = 1024 * 1024
MAX_CORRECTIONS = 32 * MAX_BYTES
MAX_DEPTH = 100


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
