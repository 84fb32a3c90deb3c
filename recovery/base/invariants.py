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
    """The function returns the rows in breach. It is one query, so work under way is never one of them."""

    def register(rows: Breaches) -> Breaches:
        INVARIANTS.append(Invariant(breach, remedy, rows))
        return rows

    return register
