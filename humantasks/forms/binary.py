"""Uploads for fields of `bytes`. The flow gets their content, and pages and exports show their digests."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from humantasks.forms.choices import validated as validated_as_json
from recovery.values import MAX_DEPTH

MAX_BYTES = 700 * 1024  # as base64, this leaves room for other fields in the 1 MiB of a value


@dataclass(frozen=True)
class Content:
    """The bytes of one field, which holds them in `encoding`.

    `shown` is what pages and exports get instead: a file's reference, or just a size and a digest.
    """

    data: bytes
    encoding: str
    shown: dict[str, Any]

    @property
    def value(self) -> bytes | str:
        if self.encoding == "binary":
            return self.data
        text = (base64.urlsafe_b64encode if self.encoding == "base64url" else base64.b64encode)(self.data)
        return (
            "data:application/octet-stream;base64," if self.encoding == "data-url" else ""
        ) + text.decode()


def _each(value: Any, kind: type, change: Callable[[Any], Any], depth: int = 0) -> Any:
    if isinstance(value, kind):
        return change(value)
    if depth > MAX_DEPTH:  # saving it will be refused
        return value
    if type(value) is dict:
        return {key: _each(item, kind, change, depth + 1) for key, item in value.items()}
    return [_each(item, kind, change, depth + 1) for item in value] if type(value) is list else value


def wrapped(values: Any) -> Any:
    """Wrap the bytes that were given in Python."""

    def wrap(data: bytes) -> Content:
        return Content(data, "binary", {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()})

    return _each(values, bytes, wrap)


def is_in(values: Any) -> bool:
    found: list[Content] = []
    _each(values, Content, found.append)
    return bool(found)


def as_shown(values: Any) -> Any:
    return _each(values, Content, lambda one: one.shown)


def as_given(values: Any) -> Any:
    return _each(values, Content, lambda one: one.value)


def as_text(values: Any) -> Any:
    """The values as a schema can check them: raw bytes are replaced by text of the same length."""
    return _each(values, Content, lambda one: "x" * len(one.data) if one.encoding == "binary" else one.value)


def put_back(data: Any, values: Any) -> Any:
    """`data`, with each content of `values` in its place again."""
    if isinstance(values, dict) and isinstance(data, dict):
        return {key: put_back(item, values.get(key)) for key, item in data.items()}
    if isinstance(values, list) and isinstance(data, list) and len(data) == len(values):
        return [put_back(item, given) for item, given in zip(data, values, strict=True)]
    return values if isinstance(values, Content) else data


def validated(model: type[BaseModel], values: Any) -> BaseModel:
    """JSON cannot carry raw bytes, so values that hold any are validated as Python data."""
    is_raw = model.model_config.get("ser_json_bytes") == "base64"  # its schema says base64url of plain bytes
    data = _each(
        values, Content, lambda one: one.data if is_raw and one.encoding == "base64url" else one.value
    )
    try:
        text = json.dumps(data)
    except TypeError:
        return model.model_validate(data, strict=False)
    return validated_as_json(model, text)


class WithBytes(RootModel[dict[str, Any]]):
    """The values of a form that has only a schema: the data to show, and the contents that it refers to.

    Answers store the name of this class and of its module.
    """

    _contents: str = ""

    @classmethod
    def of(cls, values: dict[str, Any]) -> "WithBytes":
        def saved(one: Content) -> list[str]:
            return [one.encoding, base64.b64encode(one.data).decode()]

        made = cls(as_shown(values))
        made._contents = json.dumps([(path, *saved(one)) for path, one in _located(values, [])])
        return made

    def opened(self) -> dict[str, Any]:
        values: dict[str, Any] = _each(self.root, Content, lambda one: one)  # a copy
        for (*steps, last), encoding, text in json.loads(self._contents):
            holder = values
            for step in steps:
                holder = holder[step]
            holder[last] = Content(base64.b64decode(text), encoding, holder[last])
        return values


def _located(value: Any, path: list[Any]) -> list[tuple[list[Any], Content]]:
    if isinstance(value, Content):
        return [(path, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in items for found in _located(item, [*path, key])]
