"""Lock order: a run, the schedule, a repository or the episode, deadlines."""

from uuid import UUID

from django.db import connection

from sync.models import Repository


def lock_schedule() -> None:
    """Serialise the starts and ends of syncs and probes, so that each sees the others' claims and grants."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('bide:sync', 1))")


def lock_row(repository_id: UUID | str) -> Repository | None:
    return Repository.objects.select_for_update(no_key=True).filter(id=repository_id).first()


def lock_repository(repository_id: UUID | str) -> Repository | None:
    """Lock a repository for a change to its schedule."""
    lock_schedule()
    return lock_row(repository_id)
