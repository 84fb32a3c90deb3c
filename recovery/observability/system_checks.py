"""Django system checks for Bide's settings and the user model."""

from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.checks import Error, register
from django.core.exceptions import ImproperlyConfigured

from recovery.base.conf import Settings


@register("bide")
def check_settings(**_: Any) -> list[Error]:
    errors = []
    for group in Settings.__subclasses__():
        try:
            group.get()
        except ImproperlyConfigured as error:
            errors.append(Error(str(error), id="bide.E001"))
    if not settings.USE_TZ:
        errors.append(Error("Bide needs USE_TZ = True.", id="bide.E002"))
    return errors


@register("bide")
def check_user_model(**_: Any) -> list[Error]:
    """Assignees are found by query, so a property of the same name would fail inside a run."""
    fields = {field.name for field in get_user_model()._meta.get_fields()}
    return [
        Error(f"Bide needs the user model to have the field {name}.", id="bide.E006")
        for name in ("groups", "is_active", "is_superuser")
        if name not in fields
    ]
