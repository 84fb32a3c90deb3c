from dataclasses import asdict
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from recovery.api.attempts import AttemptFilter, page_of_attempts
from recovery.api.base import Paging
from recovery.api.runs import page_of_runs, show_run
from recovery.base.durations import parse_duration, span
from recovery.control.erasure import erase_run
from recovery.control.retries import retry_or_unblock
from recovery.errors import Invalid
from recovery.management.attempts_text import attempts_text, logs_and_traceback
from recovery.management.named_runs import find_run, searched_workspaces
from recovery.management.run_actions import action_lines, actions_of, resolve_action
from recovery.management.verbs import VerbCommand, add_paging, columns, facts, listing, plain, read_json
from recovery.models import DEFAULT_WORKSPACE, LATEST_FIRST, Run, Status
from recovery.runs.handle import RunHandle, await_stop
from recovery.runs.labels import parse_labels
from recovery.runs.lifecycle import cancel_run
from recovery.runs.search import RunSearch
from recovery.runs.signals import accept_signal, checked_correlation
from recovery.runs.start import start_run
from recovery.runs.status import progress_note
from recovery.runs.under_way import with_attempts_under_way
from recovery.runs.used_keys import used_key_notice
from recovery.values import shown_text

_SENDER = "the command line"
_MOST_CALLS = 50
_NOT_SUCCEEDED = 3


class Command(VerbCommand):
    help = "Start, list, show, cancel, retry, resolve, export, signal and erase runs."

    def add_verbs(self) -> None:
        start = self.verb("start", "Start a run. A key that already has one gives that run.")
        start.add_argument("flow")
        start.add_argument("input", nargs="?", help="its arguments as a JSON object, or - to read them")
        start.add_argument("--key")

        find = self.verb("list", "List runs, newest first.")
        for name in ("--flow", "--key", "--status"):
            find.add_argument(name)
        for name in ("--since", "--before"):
            find.add_argument(name, metavar="TIME", help='of its start: "2026-03-01 14:30", or "2h" ago')
        add_paging(find)

        show = self.verb("show", "Show a run, its history, and why it stands where it does.")
        cancel = self.verb("cancel", "Cancel a run and its children.")
        retry = self.verb("retry", "Carry on a run that has failed, or is blocked until its code is mended.")

        resolve = self.verb("resolve", "Resolve a run's recovery action. `runs show` lists the choices.")
        resolve.add_argument("run", help="its id or its key")
        resolve.add_argument("resolution", help="such as happened, not_happened or fail")
        resolve.add_argument("--result", metavar="JSON", help="what the effect returned, or - to read it")
        resolve.add_argument("--note", default="", help="kept with the action")
        resolve.add_argument("--action", metavar="ID", help="needed if the run has several open")
        resolve.add_argument("--at-version", type=int, metavar="N", help="refuse if it has new evidence")

        export = self.verb("export", "Write a run's history without its secrets, for a test to replay.")
        export.add_argument("--output", "-o", metavar="FILE", help="standard output, unless named")

        logs = self.verb("logs", "Show what a run's attempts logged, printed and raised.")
        logs.add_argument("run", help="its id or its key")
        logs.add_argument("--name", help="only of the step or effect of this name")
        logs.add_argument("--workspace", help="all, unless named")
        add_paging(logs)

        erase = self.verb("erase", "Erase a finished run's data for good. Its key stays used.")
        erase.add_argument("--yes", action="store_true", help="needed, since this cannot be undone")

        signal = self.verb("signal", "Send a signal. It is kept until a run waits for it.")
        signal.add_argument("correlation")
        signal.add_argument("payload", nargs="?", help="JSON, or - to read it")
        signal.add_argument("--idempotency-key")

        for parser in (show, cancel, retry, export, erase):
            parser.add_argument("run", help="its id or its key")
        for parser in (start, find):
            parser.add_argument("--label", action="append", default=[], metavar="NAME=VALUE")
        for parser in (start, show, retry, resolve):
            parser.add_argument("--wait", metavar="DURATION", help="for its end; exit 3 unless it succeeds")
        for parser in (start, signal):
            parser.add_argument("--workspace", default=DEFAULT_WORKSPACE)
        for parser in (find, show, cancel, retry, resolve, export, erase):
            parser.add_argument("--workspace", help="all, unless named")

    def do_start(self, flow: str, input: str | None, wait: str | None, **given: Any) -> tuple[Any, str]:
        timeout = _seconds(wait)
        arguments, labels = read_json(input, "input"), parse_labels(given["label"])
        handle: RunHandle[Any] = start_run(
            flow, arguments, key=given["key"], workspace=given["workspace"], labels=labels
        )
        run = Run.objects.get(id=handle.id)
        if not handle.created:
            self._note(used_key_notice(run, arguments, labels), given["json"])
        return self._show(run, timeout)

    def do_list(self, limit: int, cursor: str | None, **given: Any) -> tuple[Any, str]:
        criteria = {name: given[name] for name in ("flow", "key", "status", "label", "since", "before")}
        paging = Paging.model_validate({"limit": limit, "cursor": cursor})
        found = page_of_runs(RunSearch.typed(**criteria), searched_workspaces(given["workspace"]), paging)
        rows = [[run.id, run.flow, run.status, run.created_at, run.key] for run in found.items]
        return found, listing(["ID", "FLOW", "STATUS", "STARTED", "KEY"], rows, found.next)

    def do_show(self, run: str, workspace: str | None, wait: str | None, **_: Any) -> tuple[Any, str]:
        return self._show(find_run(run, workspace), _seconds(wait))

    def do_logs(self, run: str, workspace: str | None, **given: Any) -> tuple[Any, str]:
        query = AttemptFilter.model_validate({name: given[name] for name in ("name", "limit", "cursor")})
        row = find_run(run, workspace)
        found = page_of_attempts(row, query)
        if query.name and not found.items:
            _require_call(row, query.name)
        more = f"\n\nThere are earlier ones: add --cursor {found.next}" if found.next else ""
        return found, attempts_text(found.items[::-1]) + more or "None found."

    def do_cancel(self, run: str, workspace: str | None, json: bool, **_: Any) -> tuple[Any, str]:
        found = find_run(run, workspace)
        if not cancel_run(found.id, by=_SENDER):
            self._note("Nothing was changed: it had already been cancelled.", json)
        return self._show(Run.objects.get(id=found.latest_id))

    def do_retry(self, run: str, workspace: str | None, wait: str | None, **given: Any) -> tuple[Any, str]:
        found, timeout = find_run(run, workspace), _seconds(wait)
        self._note(retry_or_unblock(found.id, by=_SENDER), given["json"])
        return self._show(Run.objects.get(id=found.id), timeout)

    def do_resolve(self, run: str, resolution: str, wait: str | None, **given: Any) -> tuple[Any, str]:
        found, timeout = find_run(run, given["workspace"]), _seconds(wait)
        self._note(resolve_action(found, resolution, by=_SENDER, given=given), given["json"])
        return self._show(Run.objects.get(id=found.id), timeout)

    def do_export(self, run: str, workspace: str | None, output: str | None, **_: Any) -> tuple[Any, str]:
        from recovery.management.run_exports import export_run  # it loads the whole engine

        return export_run(find_run(run, workspace), output, lambda note: self.stderr.write(plain(note)))

    def do_erase(self, run: str, workspace: str | None, yes: bool, json: bool, **_: Any) -> tuple[Any, str]:
        found = find_run(run, workspace)
        if not yes:
            raise Invalid("yes", f"erasing {found} cannot be undone: add --yes to go on")
        erase_run(found.id, by=_SENDER)
        if found.erased_at:
            self._note("Nothing was changed: it had already been erased.", json)
        return self._show(Run.objects.get(id=found.id))

    def do_signal(self, correlation: str, payload: str | None, **given: Any) -> tuple[Any, str]:
        accepted = accept_signal(
            given["workspace"],
            checked_correlation(correlation),
            read_json(payload, "payload"),
            given["idempotency_key"],
            _SENDER,
        )
        outcome = "A run has it." if accepted.state == "consumed" else "It is kept until a run waits for it."
        return asdict(accepted), f"{'Already accepted' if accepted.duplicate else 'Accepted'}. {outcome}"

    def _note(self, sentence: str, is_json: bool) -> None:
        (self.stderr if is_json else self.stdout).write(plain(sentence))

    def _show(self, run: Run, timeout: float | None = None) -> tuple[Any, str]:
        if timeout is not None:
            run = await_stop(run.id, timeout)
            self.exit_code = 0 if run.status == Status.SUCCEEDED else _NOT_SUCCEEDED
        shown = show_run(run)
        text = facts(
            {
                "Run": run.id,
                "Flow": run.flow,
                "Key": run.key,
                "Workspace": run.workspace_id,
                "Labels": run.labels,
                "Status": run.status,
                "Reason": f"{shown.reason} {progress_note(run)}".strip(),
                "You can": ", ".join(_action_text(action) for action in shown.actions),
                "Input": None if run.erased_at else shown_text(run.input),
                "Result": shown_text(run.result)
                if run.status == Status.SUCCEEDED and not run.erased_at
                else None,
                "Started": run.created_at,
                "Finished": run.finished_at,
                "Erased": run.erased_at,
                "Compute": span(timedelta(milliseconds=run.compute_ms)),
            }
        )
        text += "".join(f"\nWarning: {plain(warning)}" for warning in shown.warnings)
        text += "".join(f"\nRejected signal: {plain(one.rejection)}" for one in shown.rejected_signals)
        text += "".join("\n".join(["", "", *action_lines(action)]) for action in actions_of(run.id))
        calls = list(run.calls.defer("result").order_by(*LATEST_FIRST)[:_MOST_CALLS])[::-1]
        rows = [
            [call, call.kind, call.state, call.attempts or None, call.created_at]
            for call in with_attempts_under_way(run, calls)
        ]
        history = columns([["CALL", "KIND", "STATE", "ATTEMPTS", "STARTED"], *rows])
        return shown, (f"{text}\n\n{history}" if rows else text) + logs_and_traceback(shown)


def _require_call(run: Run, name: str) -> None:
    names = {call.name for call in with_attempts_under_way(run, [])}
    for rows in (run.calls, run.attempt_logs):
        names.update(rows.order_by().values_list("name", flat=True).distinct())
    if name not in names:
        near = get_close_matches(name, names, n=1)
        hint = f"Did you mean {plain(near[0])}?" if near else "`runs show` lists its calls."
        raise Invalid("name", f"the run has made no call named {name!r}. {hint}")


def _action_text(action: str) -> str:
    return action if action in ("cancel", "retry", "resolve") else f"{action} (in the admin)"


def _seconds(wait: str | None) -> float | None:
    return None if wait is None else parse_duration(wait, "wait").total_seconds()
