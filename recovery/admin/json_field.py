"""A box in which a person types JSON."""

from typing import Any

from django import forms

from recovery.values import parse_json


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
