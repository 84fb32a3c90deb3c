"""Checksums of a call's arguments, by which a mismatch names the one that differs."""

import json
import zlib
from collections.abc import Mapping, Sequence

_MAX_ARGUMENTS = 50


def checksums(arguments: str, parameters: Sequence[str]) -> dict[str, int]:
    """A checksum for each part of canonical JSON. `parameters` names the parts, unless it is an object."""
    if not (parameters or arguments.startswith("{")):
        return {}
    given = json.loads(arguments)
    named = dict(zip(parameters, given if parameters[1:] else [given], strict=True)) if parameters else given
    # Sixteen bits tell two values apart, and are too few to find a secret one by.
    return {
        ascii(name[:100])[1:-1]: zlib.crc32(json.dumps(value).encode()) & 0xFFFF
        for name, value in list(named.items())[:_MAX_ARGUMENTS]
    }


def differences(recorded: Mapping[str, int] | None, now: Mapping[str, int]) -> str:
    """A clause such as "amount differs, note is new". Empty where the record cannot tell."""
    if recorded is None:
        return ""
    return ", ".join(
        f"{name} {'is new' if name not in recorded else 'differs' if name in now else 'is gone'}"
        for name in sorted({*recorded, *now})
        if recorded.get(name) != now.get(name)
    )
