"""Instances whose fields nothing has checked: a dataclass, or a model that was changed after it was made."""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from recovery.values.differences import same
from recovery.values.parts import SCALARS, UNSET, assembled, copied, is_record, parts, walk
from recovery.values.plain_json import adapter_for
from recovery.values.schemas import Schema

# Aliases and subclasses cause these in a sound value.
_OF_SHAPE = ("missing", "extra_forbidden", "unexpected_keyword_argument")


@functools.lru_cache(maxsize=4096)
def _field_schema(cls: type, name: str) -> Schema | None:
    with suppress(Exception):  # it is no field, or only its class knows how to read its annotation
        fields = getattr(cls, "__pydantic_fields__", None)
        return Schema(fields[name].annotation if fields else get_type_hints(cls)[name], plain_any=False)
    return None


def with_converted_fields(value: Any, back: Any, _within: tuple[int, ...] = ()) -> Any:
    """The value with fields converted to their annotations, where reading it back converted them so."""
    ours, theirs = parts(value), parts(back)
    if not ours or not theirs or not isinstance(value, type(back)) or id(value) in _within:
        return value
    if isinstance(value, set | frozenset):
        return value
    new = dict(ours)
    for key in ours.keys() & theirs.keys():
        if key == UNSET or (type(ours[key]) in SCALARS and same(ours[key], theirs[key])):
            continue
        new[key] = with_converted_fields(ours[key], theirs[key], (*_within, id(value)))
        if is_record(value) and not same(new[key], theirs[key]):
            new[key] = _converted(_field_schema(type(value), key), new[key], theirs[key])  # type: ignore[arg-type]
    return assembled(type(value), new) if any(new[key] is not ours[key] for key in ours) else value


def _converted(schema: Schema | None, item: Any, back: Any) -> Any:
    with suppress(Exception):  # a validator of the user's may raise anything
        if schema and type(new := schema.converted(item, [])) is type(back):
            return new if new == item or not schema.fits(item) else item
    return item


def is_invalid(value: Any, error: ValidationError) -> bool:
    """Whether an instance in the value has this fault itself, and not only in its JSON."""
    faults = [item for item in error.errors() if item["type"] not in _OF_SHAPE]
    for record in filter(is_record, walk(value)):
        try:
            given = _given(copied(record))  # a validator may change what it is given
            _checker(type(record)).validate_python((given,), by_name=True, strict=False)
        except ValidationError as own:
            if any(_same_fault(one, other) for one in own.errors()[:20] for other in faults[:100]):
                return True
        except Exception:
            continue
    return False


def _same_fault(own: ErrorDetails, in_json: ErrorDetails) -> bool:
    comparable = type(own["input"]) in SCALARS
    return own["type"] == in_json["type"] and (not comparable or own["input"] == in_json["input"])


_checker: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(maxsize=256)(adapter_for)


def _given(record: Any) -> Any:
    held = parts(record) or {}
    if isinstance(record, RootModel):
        return record.root
    if isinstance(record, BaseModel):
        return {name: item for name, item in record if name in record.model_fields_set}
    return {field.name: held.get(field.name) for field in dataclasses.fields(record) if field.init}
