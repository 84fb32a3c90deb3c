"""Saving a run's warnings, and logging and signalling each new one."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import lru_cache

import structlog
from django.dispatch import Signal

from recovery.base.transactions import transition
from recovery.errors import storable
from recovery.models import Run
from recovery.runs.history import Lease
from recovery.runs.outside_reads import RunWarning

log = structlog.get_logger(__name__)

MAX_WARNINGS = 50

# Sent with `warning`, when a run gains one.
run_warned = Signal()


def warnings_of(run: Run) -> list[RunWarning]:
    return [RunWarning(**saved) for saved in run.warnings or ()]


def save_warnings(lease: Lease, found: Iterable[RunWarning]) -> None:
    storables = (RunWarning(w.kind, storable(w.message), storable(w.file), w.line) for w in found)
    for warning in _add(lease, list(dict.fromkeys(storables))):
        _log_once(warning.kind, warning.file, warning.line, warning.message)
        run_warned.send(Run, warning=warning)


@transition
def _add(lease: Lease, found: list[RunWarning]) -> list[RunWarning]:
    rows = Run.objects.filter(id=lease.run_id)
    run = rows.select_for_update(no_key=True).only("warnings").first()
    known = warnings_of(run) if run else []
    new = [warning for warning in found if warning not in known][: MAX_WARNINGS - len(known)]
    if new:
        rows.update(warnings=list(map(asdict, known + new)))
    return new


@lru_cache(maxsize=1000)
def _log_once(kind: str, file: str, line: int, message: str) -> None:
    """Log a warning once in each process, or a busy flow would fill the log with it."""
    log.warning(str(RunWarning(kind, message, file, line)))
