"""Mixins by which a form saves what it showed, and refuses in plain words."""

from datetime import datetime

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import BaseConstraint
from django.utils import timezone

from recovery.base.durations import LONGEST

_COLUMN_LIMITS = {sign * 2**bits - (sign > 0) for bits in (15, 31, 63) for sign in (1, -1)}


def keep_gone_choices(form: forms.BaseForm) -> None:
    """A select whose saved value is not among its choices would show the first of them, and save that."""
    for name, field in form.fields.items():
        if isinstance(field, forms.ChoiceField) and not isinstance(field, forms.ModelChoiceField):
            saved = form[name].initial
            values = saved if isinstance(saved, list | tuple) else [saved]
            if gone := [one for one in values if one not in (None, "") and not field.valid_value(one)]:
                field.choices = [*((one, f"{one} (no longer exists)") for one in gone), *field.choices]  # type: ignore[misc]


def _in_plain_words(error: ValidationError) -> ValidationError:
    params = error.params or {}
    if error.code in ("max_value", "min_value") and params.get("limit_value") in _COLUMN_LIMITS:
        return ValidationError(f"That number is too {'large' if error.code == 'max_value' else 'small'}.")
    if error.code == "unique_together" and "field_labels" in params:
        return ValidationError(
            f"One with this {params['field_labels'].lower()} already exists. Change that one."
        )
    before, _, after = str(BaseConstraint.default_violation_error_message).partition("%(name)s")
    if (message := error.messages[0]).startswith(before) and message.endswith(after):
        return ValidationError("These values cannot be saved together, or another row has them already.")
    return error


def _refuse_distant(at: datetime) -> None:
    """PostgreSQL would save a time just past the year 9999, and Python could never read its row again."""
    if abs(at - timezone.now()) > LONGEST:
        raise ValidationError("A time can be at most 100 years away.")


class FaithfulForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[arg-type]
        if not self.instance._state.adding:
            keep_gone_choices(self)
        for field in self.fields.values():
            if isinstance(field, forms.DateTimeField | forms.SplitDateTimeField):
                field.validators.append(_refuse_distant)
                field.help_text = f"{field.help_text} The time zone is {timezone.get_current_timezone()}."

    def full_clean(self) -> None:
        super().full_clean()
        for errors in self.errors.values():
            errors.data = [_in_plain_words(error) for error in errors.as_data()]


class SavesAddedRows(forms.ModelForm):  # type: ignore[type-arg]
    """For an inline with no spare rows. Django would take a row that was left at its defaults for a spare."""

    def has_changed(self) -> bool:
        return (self.is_bound and self.instance._state.adding) or super().has_changed()
