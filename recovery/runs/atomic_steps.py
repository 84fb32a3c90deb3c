"""`@bide.transaction`: a function whose writes commit together with its record, and so exactly once."""

from typing import Any

import structlog
from django.db import connection, transaction

from recovery.base.transactions import bound_lock_waits, may_pass
from recovery.errors import Misuse, redact
from recovery.models import Call, CallState
from recovery.runs.attempt_logs.recorder import Recorder
from recovery.runs.attempts import AttemptResult, invoke
from recovery.runs.branch import DUE, Branch, current_branch
from recovery.runs.calls import call_result
from recovery.runs.definitions import Step
from recovery.runs.effects import match_effect
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.steps import CallArguments, apply_outcome

log = structlog.get_logger(__name__)


@unmonitored
def run_transaction(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    branch, arguments = current_branch(f"The transaction {step.name}"), CallArguments(step, args, kwargs)
    record = match_effect(branch, step.name, arguments.text, "transaction")
    arguments.keep_for(branch, record)
    while branch.wait(record) in DUE:
        branch.before_effect(record)
        branch.replay.before_work()
        record.attempts += 1
        _Attempt(branch, record, step, arguments).make()
        arguments.report_mutation(branch)
    return call_result(branch, record, step.result)


class _Attempt:
    def __init__(self, branch: Branch, record: Record, step: Step, arguments: CallArguments) -> None:
        self._replay, self._record, self._step, self._arguments = branch.replay, record, step, arguments
        self._may_have_committed = False
        self._recorder = Recorder(self._replay.lease, record, record.attempts, self._replay.test)

    def make(self) -> None:
        failed = self._replay.write(self._commit)
        self._recorder.finish(failed.error if failed else None)  # only now, or a rollback would take its log
        if failed:
            apply_outcome(self._record, failed, self._step.policy)
            self._replay.write(lambda: self._replay.save(self._record))

    def _commit(self) -> AttemptResult | None:
        """How the function failed, or None once it has committed. It is called again after an outage."""
        if self._has_committed():
            return None
        connection.ensure_connection()
        used = connection.connection
        try:
            with transaction.atomic():
                if (ended := self._call()).error is None:
                    # Only now, so that users' code never runs under the run's lock.
                    bound_lock_waits()
                    apply_outcome(self._record, ended, self._step.policy)
                    self._replay.save(self._record)
                    self._may_have_committed = True
                else:
                    transaction.set_rollback(True)
        except Exception as error:  # a deferred constraint, a lost connection or an `on_commit` hook
            ended = AttemptResult(error=error)
        if ended.error is None:
            return None
        if may_pass(ended.error, was_cut=used.closed):
            raise ended.error
        if not self._has_committed():
            return ended
        log.error("an on_commit hook failed", call=self._record.name, error=redact(ended.error))
        return None

    def _call(self) -> AttemptResult:
        function = self._arguments.bind(self._step.function, self._record)
        ended = invoke(
            self._record, function, self._step.result, None, in_place=True, recorder=self._recorder
        )
        if ended.error is None and transaction.get_rollback():
            said = f"The transaction {self._step.name} returned, but was marked to be rolled back."
            error = Misuse(f"{said} To catch a database error, put that query in `transaction.atomic()`.")
            return AttemptResult(error=error, non_retryable=True)
        return ended

    def _has_committed(self) -> bool:
        if not self._may_have_committed:
            return False
        with transaction.atomic():
            bound_lock_waits()
            self._replay.fence()  # which waits for a commit that is still under way
            return Call.objects.filter(id=self._record.id, state=CallState.SUCCEEDED).exists()
