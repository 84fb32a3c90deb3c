"""What an extension may do to the pass of the flow that is calling it."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from recovery.models import Call, Run
from recovery.runs.branch import current_branch
from recovery.runs.code_manifest import save_manifest
from recovery.runs.halts import Diverged, HistoryChanged
from recovery.runs.history import Lease, Record
from recovery.runs.outside_reads import RunWarning
from recovery.runs.replaced_steps import replaced_before

T = TypeVar("T")


class FlowPass:
    """The calling flow's pass. `what` names the caller in the error, if it is not in a flow's body."""

    def __init__(self, what: str) -> None:
        self._replay = current_branch(what).replay

    @property
    def lease(self) -> Lease:
        return self._replay.lease

    def query(self, read: Callable[[], T]) -> T:
        """Read the database. If PostgreSQL is unavailable the pass ends, and the flow sees no error."""
        return self._replay.query(read)

    def query_or(self, read: Callable[[], T], exported: Any) -> T:
        """As `query`. The replay of an exported history has no database, and gets `exported` instead."""
        return self._replay.query_or(read, exported)

    def write(self, write: Callable[[], T]) -> T:
        """As `query`, for something that a replay check must not do. It stops the check here."""
        return self._replay.write(write)

    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """Compute once in this pass."""
        return self._replay.cached(key, compute)

    def keep_out_of_exports(self, secrets: Iterable[object]) -> None:
        self._replay.observe_secrets(secrets)

    def warn(self, kind: str, message: str) -> None:
        self._replay.warnings.add(RunWarning(kind, message))

    def drift(self, call: Record) -> str:
        """Why a deploy cannot explain a change since this call opened. Empty if it can."""
        return self._replay.drift(call)

    def replaced_steps(self, wait: Record) -> str:
        """Which new steps led here, in place of some from before this wait opened. Empty if none did."""
        return replaced_before(self._replay.calls, wait)

    def accept_shown(self, wait: Record, shown: str, also: Callable[[], object]) -> None:
        """Let a wait's answer count for what the flow now shows. `also` runs in the same transaction."""

        def save() -> None:
            Call.objects.filter(id=wait.id).update(shown=shown, code=save_manifest())
            also()

        self._replay.write_metadata(save)
        wait.shown = shown

    def mismatch(self, reason: str) -> NoReturn:
        """End the pass because the code no longer fits the history."""
        self._replay.mismatch(reason)

    def block(self, halt: Diverged) -> NoReturn:
        """End the pass, and block the run on a recovery action."""
        self._replay.abort(halt)

    def reload(self) -> NoReturn:
        """End the pass, and replay over the history as it is now."""
        self._replay.abort(HistoryChanged())

    def reload_if_woken(self) -> None:
        """Replay again if the run's revision has risen. Call it in a transaction with the run's lock."""
        if not Run.objects.filter(id=self.lease.run_id, revision=self._replay.calls.revision).exists():
            raise HistoryChanged
