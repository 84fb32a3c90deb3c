"""Saving one attempt's output and traceback. That is apart from its outcome, and can never change it."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import structlog
from django.utils import timezone

from recovery.base.compat import outside_event_loop
from recovery.base.conf import conf
from recovery.base.text import printable
from recovery.base.this_worker import this_worker
from recovery.base.transactions import impatiently, persistently, transition
from recovery.errors import Cancelled, redact
from recovery.ids import new_id
from recovery.models import AttemptEnd, AttemptLog, CallState, Run
from recovery.runs.attempt_logs.capture import capture_into
from recovery.runs.attempt_logs.excerpt import Excerpt
from recovery.runs.history import Lease, Record
from recovery.runs.side_connections import TestTransaction, on_the_side
from recovery.runs.tracebacks import format_error, print_traceback
from recovery.values.secrets import MET_SECRETS, MetSecrets, mask_text

log = structlog.get_logger(__name__)

MOST_ATTEMPTS = 20  # of one call: its first, and the latest
_SAVE_SECONDS = 1  # between the saves of a long attempt's output
_PATIENCE_SECONDS = 0.5
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Recorder:
    """Each attempt has a row of its own, so one that outlives its claim cannot write over its successor."""

    def __init__(
        self, lease: Lease, record: Record, number: int, test: TestTransaction | None = None
    ) -> None:
        self._lease, self._record, self._number, self._test = lease, record, max(number, 1), test
        self._kind = "check" if record.state == CallState.CHECKING else record.kind
        self._function: object = None  # until its arguments have been searched for secrets
        self._met: MetSecrets | None = None
        self._row: AttemptLog | None = None  # made when there is something to keep
        self._output: Excerpt | None = None
        self._capturing_in: int | None = None  # a process id, since a step's fork must not save
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()  # a finalizer may print in the middle of a write

    def begin(self, function: Callable[[], Any]) -> None:
        """Call it in the attempt's own context."""
        self._function, self._met = function, MET_SECRETS.get() or MetSecrets()
        if conf().step_logs:
            self._output, self._capturing_in = self._output or Excerpt(), os.getpid()
            capture_into(self._write)

    def stop_capturing(self) -> None:
        """The function has ended. A task that it leaves behind may go on to work for other steps."""
        self._capturing_in = None

    @property
    def secrets(self) -> list[str]:
        """The secrets among the call's arguments, and those of the flow's pass if that is in this process."""
        if self._met is None:
            return []
        if isinstance(call := self._function, partial):
            self._met.add([call.args, call.keywords])
            self._function = None
        return self._met.texts

    def _write(self, text: str) -> None:
        if not (text and self._capturing_in == os.getpid() and self._output):
            return
        text = _COLOUR.sub("", mask_text(text, self.secrets)).replace("\r\n", "\n").replace("\r", "\n")
        text = printable(text)
        with self._lock:
            self._output.add(text)
            self._own_row()
            if self._timer is None and this_worker.is_real:
                self._timer = threading.Timer(_SAVE_SECONDS, self._save_meanwhile)
                self._timer.daemon = True
                self._timer.start()

    def _own_row(self) -> AttemptLog:
        if self._row is None:
            branch, name, count = self._record.identity
            self._row = AttemptLog(
                id=new_id(),
                run_id=self._lease.run_id,
                branch=branch,
                name=name,
                count=count,
                kind=self._kind,
                attempt=self._number,
                outcome=AttemptEnd.UNFINISHED,
                revision=0,
                at=timezone.now(),
            )
        return self._row

    def finish(self, error: BaseException | None, *, abandoned: bool = False) -> None:
        """Save how it ended. Call it outside the attempt's transaction, if it has one."""
        if isinstance(error, Cancelled):
            error, abandoned = None, True
        if error is None and self._row is None and not abandoned:
            return
        text = "" if error is None else mask_text(format_error(error), self.secrets)
        if text:
            about = f"{self._kind} {self._record} in the run {self._lease.run_id} of {self._lease.flow}"
            print_traceback(f"Attempt {self._number} of the {about} failed:", text)
        with self._lock:
            is_empty, row = self._row is None and not text, self._own_row()
            ended = AttemptEnd.RAISED if text else AttemptEnd.RETURNED
            row.outcome, row.traceback = AttemptEnd.ABANDONED if abandoned else ended, text
        if not is_empty:
            with self._lease.activity, outside_event_loop(), self._test.lock if self._test else nullcontext():
                self._save()

    def _save_meanwhile(self) -> None:
        with suppress(RuntimeError):  # the process is exiting
            on_the_side(self._save, None)

    def _save(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer, row, output = None, self._own_row(), self._output or Excerpt()
            row.revision += 1
            row.output, row.output_cut = output.text, output.cut
            fields = {field.attname: getattr(row, field.attname) for field in row._meta.fields}
        fields["output"] = mask_text(fields["output"], self.secrets)  # one may have been written in pieces
        try:
            with impatiently():
                persistently(partial(_save_row, fields), seconds=_PATIENCE_SECONDS)
        except Exception as error:
            log.warning("an attempt's log was not saved", call=self._record.name, error=redact(error))


@transition
def _save_row(fields: dict[str, Any]) -> None:
    # Under the run's lock, or an abandoned attempt could put back what an erasure has removed.
    run = Run.objects.filter(id=fields["run_id"], erased_at=None).select_for_update(no_key=True)
    if not run.values_list("id"):
        return
    same_call = AttemptLog.objects.filter(
        **{key: fields[key] for key in ("run_id", "branch", "name", "count")}
    )
    ids = list(same_call.order_by("id").values_list("id", flat=True))
    if fields["id"] in ids:
        same_call.filter(id=fields["id"], revision__lt=fields["revision"]).update(**fields)
        return
    AttemptLog.objects.create(**fields)
    if len(ids) >= MOST_ATTEMPTS:
        same_call.filter(id__in=ids[1 : len(ids) - MOST_ATTEMPTS + 2]).delete()
