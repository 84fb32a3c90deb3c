"""Checking an answer's values against its form, and giving them to the flow with their types."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

from django.core import exceptions
from django.core.validators import URLValidator, validate_email
from pydantic import BaseModel, FutureDate, FutureDatetime, TypeAdapter, ValidationError

from humantasks.forms.schemas import Schema, find_model, is_model, is_money, resolved
from humantasks.models import Question
from recovery.errors import Invalid, problems
from recovery.values import JSON, MAX_DEPTH

REQUIRED = "Fill this in."
_MOST_PROBLEMS = 100
_FORMATS: dict[str, Callable[[str], object]] = {
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
    "email": validate_email,
    "uri": URLValidator(),
}
_WORDING = {
    "minimum": "It must be at least {}.",
    "maximum": "It must be at most {}.",
    "exclusiveMinimum": "It must be more than {}.",
    "exclusiveMaximum": "It must be less than {}.",
    "multipleOf": "It must be a multiple of {}.",
    "minLength": "It needs at least {} characters.",
    "maxLength": "It can have at most {} characters.",
    "minItems": "It needs at least {} entries.",
    "maxItems": "It can have at most {} entries.",
    "uniqueItems": "Its entries must all differ.",
    "pattern": "It must match the pattern {}.",
    "format": "It must be a valid {}.",
    "type": "It must be of the type {}.",
    "enum": "Choose one of: {}.",
    "const": "It must be {}.",
}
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
    if schema := question.schema:
        _validate(question.form, text)
        saved = json.loads(JSON.encode(_completed(saved, schema, schema), "values"))
    return saved


def _refusal(error: ValidationError) -> Invalid:
    first, *rest = [
        (field, REQUIRED if text == "Field required" else text.removeprefix("Value error, "))
        for field, text in problems(error, "values")
    ]
    return Invalid(*first, *rest)


def _completed(value: Any, node: Any, root: Schema, depth: int = 0) -> Any:
    """With the schema's defaults, and with money as `Decimal`."""
    node = resolved(node, root)
    if depth > MAX_DEPTH:
        raise Invalid("values", f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        parts = {name: resolved(part, root) for name, part in node.get("properties", {}).items()}
        value = {
            name: part["default"] for name, part in parts.items() if part.get("default") is not None
        } | value
        return {name: _completed(item, parts.get(name), root, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_completed(item, node.get("items"), root, depth + 1) for item in value]
    if is_money(node) and isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ArithmeticError):
            return amount if (amount := Decimal(str(value))).is_finite() else str(value)
    return value


def _reads(read: Callable[[str], object], value: object) -> bool:
    if isinstance(value, str):
        read(value)
    return True


def _validate(form: str, text: str) -> None:
    from jsonschema import FormatChecker  # slow to import, and most processes never need it
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = FormatChecker(["date", "uuid"])
    for name, read in _FORMATS.items():
        formats.checks(name, (ValueError, exceptions.ValidationError))(partial(_reads, read))
    # As decimals, 19.99 is a multiple of 0.01. The empty registry fetches no reference.
    schema = json.loads(form, parse_float=Decimal)
    validator = validator_for(schema, Draft202012Validator)(
        schema, format_checker=formats, registry=Registry()
    )
    try:
        values = _completed(json.loads(text, parse_float=Decimal, parse_constant=str), schema, schema)
        errors = list(islice(validator.iter_errors(values), _MOST_PROBLEMS))
    except (ArithmeticError, RecursionError, Unresolvable):
        raise Invalid("values", "they are too large or too deep for this form to check") from None
    found = list(dict.fromkeys(problem for error in errors for problem in _explained(error)))
    if found:
        raise Invalid(*found[0], *found[1:])


def _explained(error: Any) -> list[tuple[str, str]]:
    while (
        error.validator == "anyOf"
        and len(real := [e for e in error.context if e.validator_value != "null"]) == 1
    ):
        error = real[0]
    field = ".".join(map(str, ["values", *error.absolute_path]))
    if error.validator == "required":
        return [(f"{field}.{name}", REQUIRED) for name in error.validator_value if name not in error.instance]
    limit = error.validator_value
    limit = ", ".join(map(str, limit)) if isinstance(limit, list) else limit
    wording = _WORDING.get(error.validator)
    return [(field, wording.format(limit) if wording else error.message[:200])]


def typed_values(form: Any, values: dict[str, Any]) -> Any:
    """Saved values as the flow gets them: an instance of its model, or a dict."""
    if not is_model(form):
        return _completed(values, form, form) if form else values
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
