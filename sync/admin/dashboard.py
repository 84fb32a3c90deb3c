"""What repositories add to the dashboard."""

from typing import Any

from django.db.models import Q
from django.http import HttpRequest

from recovery.admin.alarms import Alarm
from recovery.admin.figures import PANELS, TROUBLES, Figure, Figures, count, counted_already
from sync.models import Episode, Repository

FAILING_SYNCS = Alarm(
    Repository,
    "failing",
    "repository|repositories failing to sync",
    "warm",
    lambda: Q(enabled=True, consecutive_failures__gt=0),
)


def _repositories(request: HttpRequest, found: list[Figure]) -> Figures:
    healthy: dict[str, Any] = {"enabled__exact": 1, "consecutive_failures": 0}
    figures = [
        count(request, Repository, "synced", **healthy, synced_at__isnull=False),
        count(request, Repository, "not synced yet", **healthy, synced_at__isnull=True),
        counted_already(found, FAILING_SYNCS),
        count(request, Repository, "disabled", enabled__exact=0),
    ]
    return Figures("Repositories", figures)


def _provider_trouble() -> str:
    is_failing = Episode.objects.filter(closed_at=None).exists()
    return "The embedding provider is failing, or has not yet recovered" if is_failing else ""


PANELS[Repository] = _repositories
TROUBLES[Episode] = _provider_trouble
