"""What flow code may call."""

from collections.abc import Sequence
from datetime import datetime

from humantasks.answers import Answer
from humantasks.assignees import parse_assignees
from humantasks.transitions import ANSWER, APPROVAL, open_task
from recovery.durations import Duration
from recovery.errors import TimedOut
from recovery.flows import timeout_at
from recovery.runs.recording import wait_for
from recovery.values import checked_text

MAX_TITLE = 1000


def ask(
    title: str, to: str | Sequence[str], *, timeout: Duration | datetime | None = None, name: str = "ask"
) -> Answer:
    """Park until one of the assignees approves or rejects, or until the timeout gives "expired"."""
    checked_text(title, "title", MAX_TITLE)
    assignees = parse_assignees(to)
    try:
        answer: Answer = wait_for(
            APPROVAL,
            name,
            {"title": title, "to": sorted(assignees)},
            summary=f"{' or '.join(assignees)} to answer “{title}”",
            due_at=timeout_at(timeout),
            opened=lambda lease, wait: open_task(lease, wait, title, assignees),
            codec=ANSWER,
        )
    except TimedOut:
        return Answer("expired")
    return answer
