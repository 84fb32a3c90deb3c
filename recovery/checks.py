"""What is checked when any process starts."""

from typing import Any

from django.conf import settings
from django.core.checks import Error, register
from django.core.exceptions import ImproperlyConfigured

from recovery.conf import Settings


@register()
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
