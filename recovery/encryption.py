"""Secrets that must be read back. The first key encrypts, and every key decrypts."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.db import models
from django.dispatch import Signal
from django.utils.crypto import salted_hmac

from recovery.base.conf import conf
from recovery.errors import BideError


class WrongKey(BideError):
    status = 500
    code = "wrong_key"


# Sent with `error`, just before a WrongKey is raised.
key_missing = Signal()

UNSEALED = "unsealed:"
_has_no_keys = ContextVar("bide_has_no_keys", default=False)


def _keys() -> list[Fernet]:
    secrets = [*conf().encryption_keys, settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    derived = [salted_hmac("bide.encryption", "", secret, algorithm="sha256").digest() for secret in secrets]
    return [Fernet(base64.urlsafe_b64encode(key)) for key in derived]


@contextmanager
def without_keys() -> Iterator[None]:
    """For the replay of an exported history, which saves nothing: what was encrypted is marked `UNSEALED`."""
    token = _has_no_keys.set(True)
    try:
        yield
    finally:
        _has_no_keys.reset(token)


def encrypt(text: str) -> str:
    if _has_no_keys.get():
        return UNSEALED + text
    return _keys()[0].encrypt(text.encode()).decode()


def decrypt(token: str) -> str:
    if _has_no_keys.get():
        return token.removeprefix(UNSEALED)
    try:
        return MultiFernet(_keys()).decrypt(token).decode()
    except InvalidToken:
        error = WrongKey(
            "A stored secret was encrypted with a key that is not set. Add that key to BIDE_ENCRYPTION_KEYS."
        )
        key_missing.send(None, error=error)
        raise error from None


def rotated(token: str) -> str:
    """The same secret under the first key. A token that is under it already comes back as it is."""
    try:
        _keys()[0].extract_timestamp(token)  # checks the signature
    except InvalidToken:
        return encrypt(decrypt(token))
    return token


class EncryptedField(models.TextField):  # type: ignore[type-arg]
    """Text that is encrypted in its column, so it cannot be searched. Empty stays empty."""

    def get_prep_value(self, value: Any) -> Any:
        return encrypt(value) if value else value

    def from_db_value(self, value: Any, *_: Any) -> Any:
        return decrypt(value) if value else value
