"""A slice is one time-limited part of a sync. It writes only while it holds the repository's claim."""

import time
from collections.abc import Callable
from typing import Any

from recovery.base.shutdown import draining
from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from sync.conf import conf
from sync.failures import Unfinished
from sync.models import Repository

_STARTING_SHARE = 0.8  # of a slice's time, in which a batch may start; the rest lets it finish


class ClaimLost(Exception):
    """The claim has lapsed, or the repository was changed or deleted."""


class Slice:
    def __init__(self, repository: Repository, claim: Claim) -> None:
        self.repository, self.claim = repository, claim
        self.progressed = False
        self._ends = time.monotonic() + conf().sync_slice.total_seconds() * _STARTING_SHARE

    def before_batch(self) -> None:
        """End the slice if its time is up. Every slice does one batch, however slow its fetch was."""
        if draining() or (self.progressed and time.monotonic() > self._ends):
            raise Unfinished

    @transition
    def save(self, write: Callable[[], object] = lambda: None, **fields: Any) -> None:
        """Update these fields of the repository, and run `write` under its lock, if the claim still holds."""
        held = Repository.objects.filter(id=self.repository.id, attempt_id=self.claim.attempt_id)
        if not held.update(attempt_id=self.claim.attempt_id, **fields):
            raise ClaimLost
        write()
        for name, value in fields.items():
            setattr(self.repository, name, value)

    def save_batch(self, write: Callable[[], object], size: int) -> None:
        self.save(write, progress_done=self.repository.progress_done + size)
        self.progressed = True

    def begin(self, phase: str, left: int) -> None:
        """Start a phase, keeping the previous slice's progress if that was in the same phase."""
        done = self.repository.progress_done if self.repository.phase == phase else 0
        self.save(phase=phase, progress_done=done, progress_total=done + left)
