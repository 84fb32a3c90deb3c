"""With no mail server set, mail stays in the outbox, where /mailbox/ shows it."""

from django.conf import settings

BACKEND = "django.core.mail.backends.dummy.EmailBackend"
RECEIPT = {"mailbox": True}


def in_use() -> bool:
    return settings.EMAIL_BACKEND == BACKEND
