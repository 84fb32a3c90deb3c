"""One transition for many runs. Each has its own transaction, so one refusal stops no other."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from uuid import UUID

from recovery.errors import BideError


@dataclass
class Tally:
    done: list[UUID] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


def for_each(run_ids: Iterable[UUID], change: Callable[[UUID], object]) -> Tally:
    tally = Tally()
    for run_id in dict.fromkeys(run_ids):
        try:
            change(run_id)
            tally.done.append(run_id)
        except BideError as error:
            tally.refused[str(run_id)] = str(error)
    return tally
