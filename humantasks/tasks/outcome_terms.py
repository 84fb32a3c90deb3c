"""The `outcomes` of `bide.ask`: checking them, and the columns in which a task keeps them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from humantasks.forms.schemas import Form, saved_form
from humantasks.forms.secrets import without_secrets
from humantasks.outcomes import APPROVED, MAX_NAME, REJECTED
from recovery.errors import Invalid
from recovery.values import JSON, shown

Outcomes = Mapping[str, Form | BaseModel | None] | Sequence[str]
Forms = dict[str, Form | None]

MOST = 10
_TAKEN = ("open", "completed", "expired", "cancelled")  # a task's statuses, which stand beside its outcome


def forms_by_outcome(form: Form | None, outcomes: Outcomes | None) -> Forms:
    if outcomes is None:
        return {APPROVED: form, REJECTED: form}
    if form is not None:
        raise Invalid("form", 'with outcomes, give each its own form, as in outcomes={"approved": Booking}')
    if not isinstance(outcomes, Mapping | list | tuple) or not 0 < len(outcomes) <= MOST:
        raise Invalid("outcomes", f'give 1 to {MOST}, as in {{"approved": None, "send_back": Reason}}')
    for name in outcomes:
        _check_name(name)
    given = outcomes if isinstance(outcomes, Mapping) else dict.fromkeys(outcomes)
    return {name: type(one) if isinstance(one, BaseModel) else one for name, one in given.items()}


def _check_name(name: Any) -> None:
    is_word = isinstance(name, str) and name.isidentifier() and name[0] != "_" and name == name.lower()
    if not is_word or len(name) > MAX_NAME:
        advice = f"up to {MAX_NAME} small letters, digits and underscores, such as send_back"
        raise Invalid("outcomes", f"{name!r:.100} cannot be an outcome's name: use {advice}")
    if name in _TAKEN:
        raise Invalid("outcomes", f"{name!r} is a status of a task, so choose another name")
    if name == "approve":  # it would look the same on the page, and never be true
        raise Invalid("outcomes", "write 'approved', which is the only outcome that is true")


def saved_columns(form: Form | None, outcomes: Outcomes | None) -> dict[str, str]:
    """`form` is that of an approval, as it is without outcomes."""
    if outcomes is None:
        return dict(zip(("form", "form_model"), saved_form(form), strict=True))
    saved: dict[str, Any] = {
        name: _saved(name, one) for name, one in forms_by_outcome(form, outcomes).items()
    }
    schema, model = saved.get(APPROVED, ("", ""))
    for name, one in outcomes.items() if isinstance(outcomes, Mapping) else ():
        if isinstance(one, BaseModel):
            values = one.model_dump(mode="json", round_trip=True, by_alias=True)
            values = without_secrets(values, json.loads(saved[name][0]))
            saved[name] += (shown(JSON.encode(values, f"outcomes.{name}")),)
    return {"form": schema, "form_model": model, "outcomes": json.dumps(saved)}


def _saved(name: str, form: Form | None) -> tuple[str, str]:
    try:
        return saved_form(form)
    except Invalid as error:
        field = error.field.replace("form", f"outcomes.{name}", 1)
        raise Invalid(field, error.extra["errors"][0]["message"]) from None
