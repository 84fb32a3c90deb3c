"""Checking an answer's values against its form, and giving them to the flow with their types."""

import json
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Any

import structlog
from pydantic import BaseModel, FutureDate, FutureDatetime, RootModel, TypeAdapter, ValidationError

from humantasks.forms import binary
from humantasks.forms.amounts import with_money_as_text
from humantasks.forms.choices import validated
from humantasks.forms.schemas import find_model, is_model
from humantasks.forms.secrets import with_secret_types
from humantasks.forms.validation import checked_against, with_defaults
from humantasks.forms.wording import pydantic_problems, worded
from humantasks.outcomes import Choice
from recovery.errors import Invalid, TooLarge, redact
from recovery.values import JSON, Codec, Saved
from recovery.values.differences import is_equivalent
from recovery.values.secrets import holds_secret, note_secrets, revealed, with_secrets
from recovery.values.sets import with_sorted_sets

log = structlog.get_logger(__name__)

# An answer that passed these once is not refused on a later replay, when "the future" has moved on.
_RULES = {"value_error", "assertion_error", "date_future", "datetime_future"}
_TIMELESS: dict[Any, type] = {FutureDate: date, FutureDatetime: datetime}


class Filled(RootModel[dict[str, Any]]):
    """Form values that JSON would not restore: the data to show, and the saved model instance.

    Answers store the name of this class and of its module.
    """

    _saved: str = ""


def checked_values(choice: Choice, values: Any) -> Any:
    """The values as they are saved: JSON data, with defaults filled in and money as text, or `Filled`."""
    if not isinstance(values, dict | BaseModel | None):
        raise Invalid("values", "it must be an object of names and values")
    model = find_model(choice.form_model)
    if isinstance(values, dict) and choice.form:
        root = json.loads(choice.form)
        values = binary.wrapped(with_money_as_text(values, [root], root))
    try:
        return _by_model(model, values) if model else _by_schema(choice, values)
    except TooLarge:
        raise TooLarge("values", worded("too_large")) from None


def _plain(values: Any) -> tuple[Any, str]:
    """Values as plain data, except for secrets, and as JSON text."""
    given = JSON.decode(JSON.encode(values or {}, "values"), "values")
    return given, JSON.encode(revealed(given), "values")


def _by_model(model: type[BaseModel], values: Any) -> Any:
    given, text = _plain(binary.as_shown(values))
    has_bytes = binary.is_in(values)
    try:
        if has_bytes:
            meant = binary.validated(model, binary.put_back(json.loads(text), values))
        else:
            meant = values if isinstance(values, model) else validated(model, text)
    except ValidationError as error:
        raise _refusal(error) from None
    except Exception as error:  # pydantic lets through whatever a validator raises, but for a ValueError
        log.error("a form's validator raised", form=model.__qualname__, error=redact(error))
        raise Invalid("values", worded("broken")) from None
    data = None if has_bytes else _as_data(model, meant)
    if data is None:
        return _filled(model, meant, given, values)
    # A validator that gives the same again now may not at a later replay.
    return _filled(model, meant, data) if _codec(model).runs_users_code else data


def _by_schema(choice: Choice, values: Any) -> Any:
    given, text = _plain(binary.as_text(values))
    if not choice.form:
        return given
    schema, saved = json.loads(choice.form), json.loads(checked_against(choice.form, text))
    if isinstance(values, BaseModel) and choice.form_model and type(values).__name__ == schema.get("title"):
        return _filled(type(values), values, given)
    saved = with_secret_types(saved, schema) if choice.form_model else with_secrets(saved, given)
    return binary.WithBytes.of(binary.put_back(saved, values)) if binary.is_in(values) else saved


def _as_data(model: type[BaseModel], meant: BaseModel) -> Any:
    """The instance as JSON data, or None if revalidating that changes it, as a validator may."""
    with suppress(Exception):  # a serializer or a validator of the user's may raise anything
        if not holds_secret(meant):
            dumped = meant.model_dump(mode="json", round_trip=True, by_alias=True)
            back = model.model_validate_json(json.dumps(dumped), by_name=True)
            if is_equivalent(meant, back):
                return dumped
    return None


def _filled(model: type[BaseModel], meant: BaseModel, given: dict[str, Any], files: Any = None) -> Filled:
    saved = _codec(model).prepare_whole(meant, "values")
    if holds_secret(meant):
        given = binary.as_shown(binary.put_back(json.loads(saved.plain), files))
    filled = Filled(given)
    filled._saved = json.dumps([saved.plain, saved.corrections])
    return filled


_codec = lru_cache(maxsize=256)(Codec)


def _refusal(error: ValidationError) -> Invalid:
    first, *rest = pydantic_problems(error, "values")
    return Invalid(*first, *rest)


def typed_values(form: Any, values: Any) -> Any:
    """Saved values as the flow gets them: an instance of its model, or a dict."""
    return note_secrets(_typed(form, values))


def _typed(form: Any, values: Any) -> Any:
    if isinstance(values, binary.WithBytes):
        data = values.opened()
        if not is_model(form):
            return binary.as_given(with_defaults(data, form, form))
        try:
            return binary.validated(form, revealed(data))
        except ValidationError as error:
            raise _refusal(error) from None
    if isinstance(values, Filled):
        if not is_model(form):
            raise Invalid("values", "they were saved as a model, and the form is no longer one")
        return _instance(form, Saved(*json.loads(values._saved)))
    if not is_model(form):
        return with_defaults(values, form, form) if form else values
    return with_sorted_sets(_validated(form, revealed(values)))


def _instance(model: type[BaseModel], saved: Saved) -> BaseModel:
    made = _codec(model).restore(saved, "values")
    if not isinstance(made, model):
        raise Invalid("values", f"they were saved as {type(made).__name__}, not as {model.__name__}")
    return made


def _validated(form: Any, values: dict[str, Any]) -> Any:
    try:
        return validated(form, json.dumps(values), by_name=True)
    except ValidationError as error:
        if any(item["type"] not in _RULES for item in error.errors()):
            raise _refusal(error) from None
    fields = {}
    for name, field in form.model_fields.items():
        names = (field.serialization_alias, field.validation_alias, name)
        if key := next((one for one in names if isinstance(one, str) and one in values), None):
            kind = _TIMELESS.get(field.annotation, field.annotation)
            try:
                fields[name] = (
                    _validated(kind, values[key])
                    if is_model(kind)
                    else TypeAdapter(kind).validate_json(json.dumps(values[key]))
                )
            except ValidationError as error:
                raise _refusal(error) from None
    return form.model_construct(**fields)
