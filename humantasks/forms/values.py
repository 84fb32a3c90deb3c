"""Checking an answer's values against its form, and giving them to the flow with their types."""

import json
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, FutureDate, FutureDatetime, TypeAdapter, ValidationError

from humantasks.forms.checking import REQUIRED, checked_against, completed
from humantasks.forms.schemas import find_model, is_model
from humantasks.models import Question
from recovery.errors import Invalid, problems
from recovery.values import JSON

# An answer that passed these once is not refused on a later replay, when "the future" has moved on.
_RULES = {"value_error", "assertion_error", "date_future", "datetime_future"}
_TIMELESS: dict[Any, type] = {FutureDate: date, FutureDatetime: datetime}


def checked_values(question: Question, values: Any) -> dict[str, Any]:
    """The values as they are saved: plain JSON, with defaults filled in and money as text."""
    if not isinstance(values, dict | BaseModel | None):
        raise Invalid("values", "it must be an object of names and values")
    text = JSON.encode(values or {}, "values")
    saved: dict[str, Any] = json.loads(text)
    if model := find_model(question.form_model):
        try:
            meant = model.model_validate_json(text)
        except ValidationError as error:
            raise _refusal(error) from None
        dumped = meant.model_dump(mode="json", round_trip=True, by_alias=True)
        # The flow validates what is saved, so a validator that converts a value would do so twice.
        with suppress(ValidationError):
            if model.model_validate_json(json.dumps(dumped), by_name=True) == meant:
                return dumped
        return saved
    if question.form:
        saved = json.loads(checked_against(question.form, text))
    return saved


def _refusal(error: ValidationError) -> Invalid:
    first, *rest = [
        (field, REQUIRED if text == "Field required" else text.removeprefix("Value error, "))
        for field, text in problems(error, "values")
    ]
    return Invalid(*first, *rest)


def typed_values(form: Any, values: dict[str, Any]) -> Any:
    """Saved values as the flow gets them: an instance of its model, or a dict."""
    if not is_model(form):
        return completed(values, form, form) if form else values
    try:
        return form.model_validate_json(json.dumps(values), by_name=True)
    except ValidationError as error:
        if any(item["type"] not in _RULES for item in error.errors()):
            raise _refusal(error) from None
    fields = {}
    for name, field in form.model_fields.items():
        if (key := field.serialization_alias or name) in values:
            kind = _TIMELESS.get(field.annotation, field.annotation)
            try:
                fields[name] = (
                    typed_values(kind, values[key])
                    if is_model(kind)
                    else TypeAdapter(kind).validate_json(json.dumps(values[key]))
                )
            except ValidationError as error:
                raise _refusal(error) from None
    return form.model_construct(**fields)
