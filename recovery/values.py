"""Values as they are saved: JSON text, written and read through annotations."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Set
from typing import Any

from django.db.models import Model
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from recovery.errors import Invalid, TooLarge

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 100
MAX_NAME = 255

_CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")


class Codec:
    """Turns values of one type into JSON text and back."""

    def __init__(self, annotation: Any = Any) -> None:
        # pydantic takes no config beside a model, so every value travels in a tuple of one.
        self._adapter: TypeAdapter[Any] = TypeAdapter(tuple[annotation], config=_CONFIG)

    def encode(self, value: Any, field: str) -> str:
        check_depth(value, field)
        try:
            wrapped = self._adapter.validate_python((value,))
            data = self._adapter.dump_json(wrapped, round_trip=True, by_alias=True)[1:-1]
        except ValidationError as error:
            raise _invalid(error, field) from None
        except PydanticSerializationError as error:
            raise Invalid(field, _unwritable(error)) from None
        if len(data) > MAX_BYTES:
            raise TooLarge(
                field, f"{len(data):,} bytes is over the limit of 1 MiB: store it and pass a reference"
            )
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            check_depth(json.loads(data), field)  # models hide their depth from the first look
        return data.decode()

    def encode_result(self, value: Any) -> tuple[str, list[str]]:
        """The text of a result whose work is done, and a warning for each way in which saving changed it."""
        text = self.encode(value, "result")
        self.decode(text, "result")
        return text, []

    def decode(self, text: str, field: str) -> Any:
        try:
            return self._adapter.validate_json(f"[{text}]", by_name=True)[0]
        except ValidationError as error:
            raise _invalid(error, field) from None


JSON = Codec()


def _invalid(error: ValidationError, field: str) -> Invalid:
    first, *rest = [
        (".".join(map(str, (field, *item["loc"][1:]))), item["msg"])
        for item in error.errors(include_input=False)[:20]
    ]
    return Invalid(*first, *rest)


def _unwritable(error: Exception) -> str:
    if "surrogate" in str(error):
        return "it holds a lone surrogate, which is not valid Unicode"
    return f"it cannot be saved as JSON ({str(error)[:200]})"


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


def shown(text: str) -> Any:
    """Saved text as plain JSON data. NaN and the infinities, which JSON lacks, become strings."""
    return json.loads(text, parse_constant=str)


def canonical(value: Any, field: str) -> str:
    """JSON text that is the same for equal values in every process."""
    try:
        return json.dumps(_plain(value), sort_keys=True, separators=(",", ":"))
    except RecursionError:
        raise Invalid(field, f"it is nested more than {MAX_DEPTH} levels deep") from None
    except PydanticSerializationError as error:
        raise Invalid(field, f"{_unwritable(error)}: pass plain data, and build objects inside") from None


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
    return to_jsonable_python(value, bytes_mode="base64")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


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
