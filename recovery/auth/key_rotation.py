"""Moving every stored secret to the first encryption key, so that the others can be dropped."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db import models
from django.db.models.functions import Cast

from recovery.base.own_apps import own_labels
from recovery.encryption import EncryptedField, WrongKey, rotated
from recovery.models import KeyCheck

_TOKEN_PREFIX = "gAAAAA"  # Fernet's version byte, and the top of its timestamp
_TOKEN = re.compile(rf"{_TOKEN_PREFIX}[\w-]{{90,}}={{0,2}}", re.ASCII)
_PAGE = 100


@dataclass
class RotationReport:
    """`unreadable` secrets fit no key that is set. `foreign` ones may be a flow's own, in its payload."""

    rewritten: int = 0
    unreadable: Counter[str] = field(default_factory=Counter)
    foreign: Counter[str] = field(default_factory=Counter)


def reencrypt() -> RotationReport:
    """Encrypt every stored secret with the first key. Safe beside running workers, and to interrupt."""
    outcome = RotationReport()
    for rows, column in columns():
        _reencrypt_column(rows, column, outcome)
    return outcome


def columns() -> Iterator[tuple[models.QuerySet[Any], Any]]:
    """Every text and JSON column that may hold a secret, with its table's rows.

    Some secrets sit inside a run's history, and one that a list forgot would be lost with the old key.
    """
    for model in apps.get_models():
        options = model._meta
        if (
            options.app_label in own_labels()
            and options.managed
            and not options.proxy
            and model is not KeyCheck
        ):
            for column in options.local_fields:
                if isinstance(column, models.TextField | models.JSONField):
                    yield model._base_manager.all(), column


def tokens_in(rows: models.QuerySet[Any], column: Any) -> Iterator[str]:
    for _, stored in _with_tokens(_as_stored(rows, column)):
        yield from _TOKEN.findall(stored)


def _as_stored(rows: models.QuerySet[Any], column: Any) -> models.QuerySet[Any]:
    annotated: models.QuerySet[Any] = rows.annotate(as_stored=Cast(column.name, models.TextField()))
    return annotated


def _reencrypt_column(table: models.QuerySet[Any], column: Any, outcome: RotationReport) -> None:
    unread = outcome.unreadable if isinstance(column, EncryptedField) else outcome.foreign

    def renew(match: re.Match[str]) -> str:
        try:
            return rotated(match[0])
        except WrongKey:
            unread[f"{table.model._meta.db_table}.{column.column}"] += 1
            return match[0]

    rows = _as_stored(table, column)
    for pk, stored in _with_tokens(rows):
        while stored and (renewed := _TOKEN.sub(renew, stored)) != stored:
            # The guard keeps a value that a worker has saved since this one was read.
            value = Cast(models.Value(renewed), column)
            if rows.filter(pk=pk, as_stored=stored).update(**{column.name: value}):
                outcome.rewritten += 1
                break
            stored = rows.filter(pk=pk).values_list("as_stored", flat=True).first()


def _with_tokens(rows: models.QuerySet[Any]) -> Iterator[tuple[Any, Any]]:
    ordered = rows.filter(as_stored__contains=_TOKEN_PREFIX).order_by("pk").values_list("pk", "as_stored")
    page = list(ordered[:_PAGE])
    while page:
        yield from page
        page = list(ordered.filter(pk__gt=page[-1][0])[:_PAGE])
