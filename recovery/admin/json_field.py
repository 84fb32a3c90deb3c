"""A box in which a person types JSON."""

from collections.abc import Callable
from typing import Any

from django import forms

from recovery.values import parse_json
from recovery.values.numbers import floats_in, is_rounded


class JsonField(forms.CharField):
    """Its initial value is text, and its numbers keep their digits.

    Django's JSONField redraws 120.10 as 120.1, and answers 500 to deep nesting or a huge number.
    """

    def clean(self, value: Any) -> Any:
        try:
            return parse_json(super().clean(value) or "{}")
        except RecursionError:
            raise forms.ValidationError("It is nested too deeply.") from None
        except ValueError as error:
            raise forms.ValidationError(f"It is not JSON ({error}).") from None


def refuse_rounding(parsed: Any, read_back: Callable[[], Any]) -> None:
    """Refuse a number that a float cannot hold, if it is a float in what the flow would get."""
    if not (rounded := list(filter(is_rounded, floats_in(parsed)))):
        return
    try:
        received = set(floats_in(read_back()))
    except Exception:  # a validator of the user's may raise anything, and saving the value reports it
        return
    for number in rounded:
        if number in received:
            raise forms.ValidationError(
                f"As a float, {number!s} would become {number!r}. "
                f'Type "{number!s}" with the quotes to keep it as text, or annotate it as a Decimal.'
            )
