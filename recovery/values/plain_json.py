"""Writing a value as plain JSON, and the plain data that a value without an annotation becomes."""

import base64
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, SecretStr, TypeAdapter
from pydantic_core import PydanticSerializationError

from recovery.values.parts import SCALARS, SECRETS, is_plain, is_record, replaced, walk
from recovery.values.secrets import MASK, holds_secret, masked, with_secrets
from recovery.values.sets import in_order

CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """An adapter for a tuple of one such value, since pydantic takes no config beside a bare model."""
    return TypeAdapter(tuple[annotation], config=CONFIG)


_ANY = adapter_for(Any)


def as_json(value: Any, adapter: TypeAdapter[Any] = _ANY) -> bytes:
    return adapter.dump_json((value,), round_trip=True, by_alias=True, warnings=False)[1:-1]


def written(value: Any, adapter: TypeAdapter[Any] = _ANY) -> bytes:
    """Plain JSON with secrets masked. Raises `PydanticSerializationError`."""
    held = list(walk(value))
    secret = any(isinstance(item, SECRETS) for item in held)
    safe = masked(value) if secret else value
    try:
        return as_json(safe, adapter)
    except PydanticSerializationError:
        if any(isinstance(item, Iterator) for item in held):
            raise  # part of it has been used up
    safe = replaced(safe, _with_bytes_as_text)
    if secret:
        with suppress(PydanticSerializationError):
            return as_json(safe, adapter)
        return as_json(replaced(safe, _mask_if_unwritable))
    return as_json(safe, adapter)


def _with_bytes_as_text(item: Any) -> Any:
    """Base64-encode a model's binary bytes. It follows its own config, which by default needs UTF-8."""
    config = item.model_config if isinstance(item, BaseModel) else getattr(item, "__pydantic_config__", None)
    if config is None or config.get("ser_json_bytes", "utf8") != "utf8":
        return item
    return replaced(item, _as_text)


def _as_text(item: Any) -> Any:
    if isinstance(item, bytes | bytearray):
        try:
            item.decode()
        except UnicodeDecodeError:
            return base64.urlsafe_b64encode(item)
    return item


def _mask_if_unwritable(item: Any) -> Any:
    """Mask a whole model if its serializer needs the real secret, and so fails on the mask."""
    if is_record(item) and holds_secret(item):
        try:
            as_json(item)
        except PydanticSerializationError:
            return SecretStr(MASK)
    return item


def plain_data(value: Any, losses: list[str]) -> Any:
    """The value as JSON data, except that its secrets stay secrets."""
    if type(value) in SCALARS or is_plain(value):
        return value

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            losses.append("two keys of a dict are the same in JSON, so only the later one is kept")
        return found

    if not holds_secret(value):
        return json.loads(written(value), object_pairs_hook=once_each)
    # With sets as lists, each secret is at the same place as its mask.
    value = replaced(value, _listed)
    source = _ANY.dump_python((value,), round_trip=True, by_alias=True, warnings=False)[0]
    return with_secrets(json.loads(written(value), object_pairs_hook=once_each), source)


def _listed(item: Any) -> Any:
    if isinstance(item, set | frozenset):
        return in_order(item)
    return list(item) if type(item) is deque else item
