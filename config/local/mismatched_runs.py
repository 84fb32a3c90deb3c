"""After a reload, carries on the runs that the earlier code did not fit."""

import structlog
from django.db import connection

from recovery.base.transactions import transition
from recovery.claims.recovery_actions import resolve
from recovery.control.replay_check import check_replay
from recovery.deadlines.arm import arm
from recovery.errors import Conflict
from recovery.models import ActionState, RecoveryAction, Run, Status
from recovery.runs.blocks import CODE_MISMATCH
from recovery.runs.queries import WAKE, lock_run

log = structlog.get_logger(__name__)


def retry_mismatched_runs() -> None:
    try:
        for run in Run.objects.filter(status=Status.QUEUED, misfit_since__isnull=False).only("id"):
            _end_pause(run)
        for action in RecoveryAction.objects.filter(kind=CODE_MISMATCH.name, state=ActionState.OPEN):
            _retry_if_it_fits(action)
    finally:
        connection.close()


@transition
def _end_pause(run: Run) -> None:
    """Wake a run now that would otherwise wait for its next try within the deploy grace."""
    if (locked := lock_run(run.id)) and locked.status == Status.QUEUED:
        arm(WAKE, run.id, workspace=locked.workspace_id)


def _retry_if_it_fits(action: RecoveryAction) -> None:
    try:
        if action.run and check_replay(action.run) is None:
            resolve(action.id, "retry", version=action.version, by="bide up --reload")
            log.info("the code fits this blocked run again, so it goes on", run=str(action.run_id))
    except Conflict:  # somebody has just resolved it
        pass
    except Exception as error:
        log.warning("could not check a blocked run", run=str(action.run_id), exc_info=error)
