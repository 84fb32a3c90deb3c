import json
import os
import sys
import traceback
from contextlib import nullcontext, redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from recovery.control.replays import debugger
from recovery.control.replays.history import History, history_of
from recovery.control.replays.history_file import read_history
from recovery.control.replays.outcome import Verdict
from recovery.control.replays.stacks import as_traceback, stack_of
from recovery.control.replays.verdicts import Finding, replay_history
from recovery.errors import BideError, describe
from recovery.management.base import BideCommand, explain_database_errors
from recovery.management.named_runs import find_run
from recovery.management.run_actions import action_lines, actions_of
from recovery.management.verbs import plain, refusal_json
from recovery.values import shown_text

EXIT_CODES: dict[Verdict, int] = {
    "same_failure": 3,
    "new_failure": 3,
    "different_result": 4,
    "diverged": 5,
    "unsure": 6,
}


class Command(BideCommand):
    help = (
        "Replay one run against the code here. No step runs and nothing is saved. It exits 3 if the flow "
        "fails, 4 for another result, 5 if it diverges and 6 if the replay cannot tell."
    )
    requires_system_checks = []  # they import every route, and some need a database

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("run", help="its id, its key, or a file from `runs export`")
        parser.add_argument("--workspace", help="all, unless named")
        parser.add_argument("--json", action="store_true", help="answer as one JSON object")
        parser.add_argument("--pdb", action="store_true", help="open the debugger where it fails or diverges")
        parser.add_argument(
            "--run-step",
            action="store_true",
            help="really run the failed step again, with a read-only database; never an effect",
        )

    def handle(self, run: str, workspace: str | None, pdb: bool, run_step: bool, **options: Any) -> None:
        self._is_json, answer = options["json"], dict[str, Any]()
        try:
            # What the flow prints, and the debugger, must stay out of the JSON.
            with redirect_stdout(sys.stderr) if self._is_json else nullcontext():
                history = _history(run, workspace)
                finding = replay_history(history)
                outcome = finding.outcome
                self._say(f"The run {history.flow} {history.key or history.id} ({history.status.value}):")
                self._say(*outcome.lines(), *_next_steps(history, finding, run_step))
                if run_step:
                    answer["step"] = self._run_step(finding, pdb)
                elif pdb:
                    self._debug(finding)
        except BideError as error:
            if self._is_json:
                self.stdout.write(refusal_json(error))
            raise
        if self._is_json:
            facts = {part.name: getattr(outcome, part.name) for part in fields(outcome)}
            self.stdout.write(json.dumps(facts | answer | {"result": finding.shown_result}))
        if code := EXIT_CODES.get(outcome.verdict):
            sys.exit(code)

    def _say(self, *lines: str) -> None:
        if not self._is_json:
            self.stdout.write("\n".join(map(plain, lines)))
            self.stdout.flush()

    def _debug(self, finding: Finding) -> None:
        if finding.outcome.verdict not in EXIT_CODES:
            return self._say("", "Nothing failed or diverged. To stop in the flow, put breakpoint() in it.")
        if not finding.stack:
            return self._say("", "No line of the flow led to this. To stop in it, put breakpoint() there.")
        if (arguments := debugger.failed_arguments(finding)) is not None:
            self._say("", f"The failed call's arguments are in `{debugger.ARGUMENTS}`.")
        debugger.debug(finding.stack, arguments)

    def _run_step(self, finding: Finding, pdb: bool) -> dict[str, str]:
        result, error = debugger.run_failed_step(finding)
        if error is None:
            self._say("", f"Run again, the step returns {shown_text(result)}. That was not saved.")
            return {"result": shown_text(result)}
        stack = stack_of(error)
        frames = "".join(traceback.format_tb(as_traceback(stack))).splitlines()
        self._say("", "Run again, the step raises:", *frames, describe(error))
        if pdb and stack:
            debugger.debug(stack)
        return {"error": describe(error)}


@explain_database_errors()
def _history(run: str, workspace: str | None) -> History:
    """A file, if there is one of that name. `--workspace` says that a key is meant."""
    if workspace is None and os.path.exists(run) and not os.path.isdir(run):
        return read_history(Path(run))
    is_like_a_file = workspace is None and run.endswith(".json")
    try:
        return history_of(find_run(run, workspace).id)
    except Exception:
        if is_like_a_file:
            read_history(Path(run))  # which says that there is no such file
        raise


def _next_steps(history: History, finding: Finding, run_step: bool) -> list[str]:
    verdict, said = finding.outcome.verdict, []
    if finding.failed and finding.failed.kind == "step" and finding.failed.given and not run_step:
        said.append("Add --run-step to run that step again here, and --pdb to stop inside it.")
    actions = actions_of(history.id) if history.status == "blocked" and not history.is_exported else []
    if actions and not any("retry" in action.resolutions for action in actions):
        return [*said, *(line for action in actions for line in ["", *action_lines(action)])]
    is_stuck = history.can_be_retried or history.status == "blocked"
    if is_stuck and not history.is_exported and (verdict not in EXIT_CODES or said or run_step):
        said.append(f"Once the workers have the mended code, carry it on: bide runs retry {history.id}")
    return said
