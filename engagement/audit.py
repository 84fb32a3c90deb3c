"""Entries in the admin's own log, for changes that the API can make too."""

from django.contrib.admin.models import LogEntry
from django.contrib.contenttypes.models import ContentType
from django.db.models import Model, QuerySet

from recovery.auth.access import User


def audit(by: User, row: Model, flag: int, sentence: str, key: str = "") -> None:
    LogEntry.objects.create(
        user=by,
        content_type=ContentType.objects.get_for_model(row),
        object_id=key or str(row.pk),
        object_repr=str(row)[:200],
        action_flag=flag,
        change_message=sentence,
    )


def entries(model: type[Model]) -> QuerySet[LogEntry]:
    return LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(model)).select_related(
        "user"
    )
