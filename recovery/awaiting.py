"""Waiting, in a request or a command, for a run to stop."""

import time

from recovery import hints
from recovery.models import Run
from recovery.models.runs import FINISHED, Status


def await_stop(run: Run, seconds: float) -> Run:
    """The run once it has finished or is blocked, or as it is after that time.

    One that started over has "succeeded", but its work goes on, so this gives its latest successor.
    """
    give_up, run_id = time.monotonic() + seconds, run.id
    while True:
        stopped = Run.objects.filter(id=run_id, status__in=[*FINISHED, Status.BLOCKED])
        hints.wait_until(stopped.exists, run_id, give_up - time.monotonic())
        run = Run.objects.get(id=run_id)
        if run.status != Status.SUCCEEDED or (run_id := run.latest_id) == run.id:
            return run
