"""`runs export`: a run's history as a file, and what to tell whoever asked for it."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from recovery.control.replays.export import without_secrets
from recovery.control.replays.history import history_of
from recovery.control.replays.history_file import as_data
from recovery.errors import Invalid
from recovery.management.verbs import plain
from recovery.models import Run


def export_run(run: Run, output: str | None, note: Callable[[str], object]) -> tuple[Any, str]:
    """The command's answer, as data and as text. `note` is told what the export cannot do."""
    with redirect_stdout(sys.stderr):  # the flow's body may print
        history = without_secrets(history_of(run.id))
    if history.stand_ins:
        note(f"Secrets and encrypted values left out: {history.stand_ins:,}.")
    if history.obstacle:
        note(f"It cannot be replayed. {history.obstacle}")
    elif call := next((one for one in history.calls if one.id in history.unchecked and not one.lost), None):
        note(f"It cannot be replayed past the {call.kind} {call}: {history.unchecked[call.id]}")
    data = as_data(history)
    text = json.dumps(data, indent=1)  # in ASCII, which no shell's redirection can garble
    if output in (None, "-"):
        return data, text
    try:
        Path(str(output)).parent.mkdir(parents=True, exist_ok=True)
        Path(str(output)).write_text(text + "\n")
    except OSError as error:
        raise Invalid("output", f"{output} cannot be written: {error.strerror}") from None
    return {"run": run.id, "output": output}, plain(f"Wrote the history of {run} to {output}.")
