"""A launch's row is all that names its sandbox, so its run is not erased before the clean-up."""

from typing import Any

from django.db.models import QuerySet
from django.dispatch import receiver

from recovery.models import Run
from recovery.runners.models import Launch
from recovery.runs.extension import erasing, not_yet


@receiver(erasing)
def _refuse_before_clean_up(runs: QuerySet[Run], **_: Any) -> None:
    if launch := Launch.objects.filter(run__in=runs, cleaned_at=None).only("id").first():
        raise not_yet(f"the sandbox of its launch {launch.id} has not been cleaned up.")
