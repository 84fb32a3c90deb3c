"""With no mail server set, mail stays in the outbox, where /mailbox/ shows it."""

from typing import Any

from django.conf import settings
from django.core import mail

BACKEND = "django.core.mail.backends.dummy.EmailBackend"
RECEIPT = {"mailbox": True}


def in_use() -> bool:
    return backend_path() == BACKEND


def backend_path() -> str:
    """The class of the project's mail backend. From Django 6.1, MAILERS may stand in for EMAIL_BACKEND."""
    if not (hasattr(mail, "mailers") and hasattr(settings, "MAILERS")):
        return settings.EMAIL_BACKEND
    default = getattr(settings, "MAILERS").get("default", {})  # noqa: B009
    return str(default.get("BACKEND", "django.core.mail.backends.smtp.EmailBackend"))


def new_backend() -> Any:
    mailers = getattr(mail, "mailers", None)
    return mail.get_connection() if mailers is None else mailers.default
