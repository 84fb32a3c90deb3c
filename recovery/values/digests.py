"""The text by which a call's arguments are compared. Its digest is stored, so it must never change."""

import dataclasses
import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any

from django.db.models import Model
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from recovery.errors import Invalid
from recovery.values.limits import MAX_DEPTH
from recovery.values.parts import SECRETS
from recovery.values.secrets import note_secrets

_compact = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def unwritable(error: Exception) -> str:
    if "surrogate" in str(error):
        return "it holds a lone surrogate, which is not valid Unicode"
    return f"it cannot be saved as JSON ({str(error)[:200]})"


def canonical(value: Any, field: str) -> str:
    """JSON text that is the same for equal values in every process. Secrets are masked in it."""
    try:
        return _compact(_plain(value))
    except RecursionError:
        raise Invalid(field, f"it is nested more than {MAX_DEPTH} levels deep") from None
    except PydanticSerializationError as error:
        raise Invalid(field, f"{unwritable(error)}: pass plain data, and build objects inside") from None


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Set):  # its order differs between processes
        return sorted((_plain(item) for item in value), key=lambda item: json.dumps(item, sort_keys=True))
    if isinstance(value, BaseModel):
        return _plain(dict(value))
    if isinstance(value, Model):
        return [value._meta.label, _plain(value.pk)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {part.name: _plain(getattr(value, part.name)) for part in dataclasses.fields(value)}
    if isinstance(value, Iterator):
        raise PydanticSerializationError("reading an iterator would use it up")
    if isinstance(value, SECRETS):
        note_secrets(value)
    try:
        return to_jsonable_python(value, bytes_mode="base64")
    except UnicodeDecodeError:  # a model inside it follows its own config, in which bytes must be text
        if isinstance(value, deque):
            return _plain(list(value))
        raise


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
