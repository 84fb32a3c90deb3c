"""What `send_file` returns. It can be imported before Django is set up."""

from dataclasses import dataclass
from typing import Literal
from uuid import UUID


@dataclass(frozen=True)
class FileDelivery:
    """`id` is None if no transfer began, as when the person has not added the bot."""

    outcome: Literal["delivered", "declined", "expired", "cancelled", "failed"]
    reason: str = ""
    id: UUID | None = None
    digest: str = ""

    @property
    def delivered(self) -> bool:
        return self.outcome == "delivered"

    def __bool__(self) -> bool:
        return self.delivered
