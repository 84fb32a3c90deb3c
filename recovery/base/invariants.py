"""What must always hold of the stored rows. `bide doctor` reports where it does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

Breaches = Callable[[], QuerySet[Any]]


@dataclass(frozen=True)
class Invariant:
    breach: str
    remedy: str
    rows: Breaches


INVARIANTS: list[Invariant] = []


def invariant(breach: str, remedy: str) -> Callable[[Breaches], Breaches]:
    """Register a query for the rows that break an invariant. As one snapshot, it sees no half-done work."""

    def register(rows: Breaches) -> Breaches:
        INVARIANTS.append(Invariant(breach, remedy, rows))
        return rows

    return register
