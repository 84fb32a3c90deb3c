"""Reading and changing the retention periods (horizons)."""

from collections.abc import Mapping
from typing import Any

from django.contrib.admin.models import CHANGE

from engagement.audit import audit
from engagement.models import FLOORS, MOST_DAYS, Retention
from engagement.retention.tables import RUNS_SETTING
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.errors import Forbidden, Invalid


def horizons() -> dict[str, Any]:
    retention = Retention.current()
    return {name: getattr(retention, name) for name in FLOORS}


@transition
def set_horizons(changes: Mapping[str, int | None], by: User) -> None:
    """Store all of the changes or none. A value out of range is never clamped."""
    if not by.is_superuser:
        raise Forbidden("Retention covers every workspace, so only a superuser may change it.")
    faults = [
        (name, f"it must be from {FLOORS[name]} to {MOST_DAYS} days")
        for name, days in changes.items()
        if not (name == RUNS_SETTING if days is None else FLOORS[name] <= days <= MOST_DAYS)
    ]
    if faults:
        raise Invalid(*faults[0], *faults[1:])
    if changes:
        retention = Retention.current()
        Retention.objects.update(**changes)
        said = ", ".join(
            f"{name} from {getattr(retention, name)} to {days}" for name, days in changes.items()
        )
        audit(by, retention, CHANGE, f"Changed {said}.")
