"""A run's traceback, and what its attempts wrote, as `bide runs` prints them."""

import textwrap
from collections.abc import Sequence

from recovery.api.attempts import AttemptOut
from recovery.api.runs import RunOut
from recovery.base.text import printable
from recovery.management.verbs import plain


def attempts_text(attempts: Sequence[AttemptOut]) -> str:
    return "\n\n".join(
        _block(
            f"{one}, {one.kind} attempt {one.attempt}, {one.outcome}, {plain(one.at)}",
            one.output,
            one.traceback,
        )
        for one in attempts
    )


def logs_and_traceback(run: RunOut) -> str:
    """What follows a run's history. The traceback comes last, where a terminal leaves it in sight."""
    more = f"{run.earlier_attempts:,} earlier attempts are left out. `bide runs logs {run.id}` has them."
    parts = [
        more if run.earlier_attempts else "",
        attempts_text(run.attempts),
        _block("Where the run failed", run.traceback) if run.traceback else "",
    ]
    return "".join(f"\n\n{part}" for part in parts if part)


def _block(heading: str, *texts: str) -> str:
    """The text is indented, so that no line of it can pass for a heading."""
    body = "\n".join(printable(text).rstrip("\n") for text in texts if text)
    return f"{plain(heading)}:\n{textwrap.indent(body, '  ')}"
