"""A run's transfers are erased with it. Pruning leaves them to their own horizon."""

from typing import Any

from django.db.models import QuerySet
from django.dispatch import receiver

from recovery.models import Run
from recovery.runs.extension import erase_rows, erasing, not_yet
from recovery.transfers.models import Publication


@receiver(erasing)
def _erase_transfers(runs: QuerySet[Run], **_: Any) -> None:
    publications = Publication.objects.filter(run__in=runs)
    if live := publications.filter(finished_at=None).first():
        raise not_yet(f"its file transfer {live.id} is {live.state}. Review or cancel it first.")
    erase_rows(publications)
