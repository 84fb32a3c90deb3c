"""Whether this process has the keys that the stored secrets are encrypted with.

Each worker leaves a token under its first key. A process that reads them all has every key in use, so it
need not search the tables.
"""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from recovery.auth.key_rotation import columns, tokens_in
from recovery.deadlines.queues import workers
from recovery.encryption import EncryptedField, WrongKey, decrypt, encrypt, rotated
from recovery.models import FINISHED, WRITTEN, Call, KeyCheck


def missing_key() -> str:
    """A sentence that names a secret which no key here can read. Empty if there is none."""
    tokens = list(KeyCheck.objects.values_list("token", flat=True))
    if tokens and all(map(_is_readable, tokens)):
        return ""
    # With no check tokens, search only columns that Bide alone writes: a payload may hold its own tokens.
    for rows, column in columns() if tokens else _own_columns():
        if not all(map(_is_readable, tokens_in(rows, column))):
            return (
                f"No key that is set reads the secrets in {rows.model._meta.db_table}.{column.column}. Check "
                "SECRET_KEY and BIDE_ENCRYPTION_KEYS, and add the earlier key to BIDE_ENCRYPTION_KEYS. If it "
                "is lost for good, run `bide reencrypt --forget-lost-keys`."
            )
    if tokens and not any(map(_is_readable, tokens)) and workers():  # they may store a secret at any moment
        return (
            "Workers are running that share no key with this process. Check SECRET_KEY and "
            "BIDE_ENCRYPTION_KEYS. To change a key, keep the earlier one in BIDE_ENCRYPTION_KEYS."
        )
    return ""


def _own_columns() -> Iterator[tuple[QuerySet[Any], Any]]:
    yield from ((rows, column) for rows, column in columns() if isinstance(column, EncryptedField))
    written = Call.objects.filter(summary=WRITTEN).exclude(run__status__in=FINISHED)  # callbacks' URLs
    yield written, Call._meta.get_field("result")


def _is_readable(token: str) -> bool:
    try:
        decrypt(token)
    except WrongKey:
        return False
    return True


def _is_current(token: str) -> bool:
    return _is_readable(token) and rotated(token) == token


def register_key() -> None:
    """Record that secrets may be stored under this process's first key."""
    if not any(map(_is_current, KeyCheck.objects.values_list("token", flat=True))):
        KeyCheck.objects.create(token=encrypt("bide"))


def forget_other_keys() -> None:
    """Delete the other keys' check tokens, once every readable secret is under the first key."""
    register_key()
    for check in KeyCheck.objects.all():
        if not _is_current(check.token):
            check.delete()
