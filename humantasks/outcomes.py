"""A task's outcomes: the buttons that it offers, each with its own form."""

import json
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext, gettext_noop

APPROVED, REJECTED = "approved", "rejected"
MAX_NAME = 32
_LABELS = {APPROVED: gettext_noop("Approve"), REJECTED: gettext_noop("Reject")}
# Any other label is its outcome's name in words, which a project's own catalogue can translate.
_COMMON = [
    gettext_noop("Send back"),
    gettext_noop("Resubmit"),
    gettext_noop("Withdraw"),
    gettext_noop("Done"),
]


@dataclass(frozen=True)
class Choice:
    """One outcome. `form` is JSON Schema as text, and `form_model` its pydantic model's `module:name`."""

    name: str
    form: str = ""
    form_model: str = ""
    initial: dict[str, Any] | None = None  # the values that its form opens with
    is_optional: bool = False  # whether it may be given without filling in its form

    @property
    def schema(self) -> dict[str, Any] | None:
        return json.loads(self.form) if self.form else None

    @property
    def label(self) -> str:
        return label_of(self.name)


def label_of(outcome: str) -> str:
    """The words on an outcome's button, in the active language."""
    return gettext(_LABELS.get(outcome) or outcome.replace("_", " ").capitalize())
