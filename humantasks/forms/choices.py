"""Choices that are not JSON scalars. A form offers each as its JSON, which pydantic does not read back."""

import json
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError, to_jsonable_python

from recovery.values.schemas import choices_of


def validated(model: type[BaseModel], text: str, *, by_name: bool | None = None) -> BaseModel:
    """As `model_validate_json`, taking each choice of an enum or a `Literal` as the form offered it."""
    try:
        return model.model_validate_json(text, by_name=by_name)
    except ValidationError as error:
        data, choices, faults = json.loads(text), choices_of(model), error.errors()
        mended = {fault["loc"][:1] for fault in faults if _choose(data, fault, choices)}
        if not mended:
            raise
        # Python data must be read laxly, so the other fields are judged as JSON.
        if others := [fault for fault in faults if fault["loc"][:1] not in mended]:
            lines: Any = [{"type": _own(fault), "loc": fault["loc"], "input": None} for fault in others]
            raise ValidationError.from_exception_data(model.__name__, lines) from None
    return model.model_validate(data, strict=False, by_name=by_name)


def _own(fault: ErrorDetails) -> PydanticCustomError:
    return PydanticCustomError(fault["type"], fault["msg"], fault.get("ctx"))


def _choose(data: Any, fault: ErrorDetails, choices: list[Any]) -> bool:
    """Replace the value at this error with the choice that it stands for. Returns whether there was one."""
    if fault["type"] not in ("enum", "literal_error"):
        return False
    sent = (fault["input"], str(fault["input"]))  # a Decimal may be sent as a number
    meant = [one for one in choices if repr(one) in fault["msg"] and to_jsonable_python(one) in sent]
    holder: Any = None
    key: Any = None
    item: Any = data
    steps: Any = fault["loc"]
    for step in steps:
        with suppress(LookupError, TypeError):  # a union's member is a step too
            if isinstance(item, dict | list):
                holder, key, item = item, step, item[step]
    if not meant or holder is None:
        return False
    if fault["loc"][-1] == "[key]":
        holder[meant[0]] = holder.pop(key)
    else:
        holder[key] = meant[0]
    return True
