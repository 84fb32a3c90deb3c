"""The rows that are deleted with others, found through the models' foreign keys."""

from collections.abc import Iterator
from typing import Any

from django.db.models import CASCADE, CharField, Model, QuerySet, UUIDField
from django.db.models.functions import Cast


def cascades(model: type[Model]) -> Iterator[tuple[Any, str]]:
    """Each model whose rows are deleted with this one's, and the field that ties them."""
    for relation in model._meta.get_fields(include_hidden=True):
        if getattr(relation, "on_delete", None) is CASCADE and relation.related_model is not model:
            yield relation.related_model, relation.remote_field.name  # type: ignore[union-attr]


def subjects(rows: QuerySet[Any]) -> Iterator[QuerySet[Any, Any]]:
    """For each table, the ids as text of these rows and their dependants. Evidence names a row that way."""
    key = rows.model._meta.pk
    if isinstance(getattr(key, "target_field", key), UUIDField):  # a number could be any table's
        yield rows.values(subject_id=Cast("pk", CharField()))
    for model, field in cascades(rows.model):
        yield from subjects(model._base_manager.filter(**{f"{field}__in": rows}))
