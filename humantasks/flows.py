"""`bide.ask` and `bide.callback`."""

from collections.abc import Sequence
from typing import Literal

from humantasks.access.exclusions import Excluded
from humantasks.answers import Answer
from humantasks.callbacks import callback as callback
from humantasks.forms.schemas import Form
from humantasks.hours import BusinessHours
from humantasks.tasks.ask_signature import as_ask
from humantasks.tasks.lifecycle import TaskTerms, wait_for_answer
from humantasks.tasks.outcome_terms import Outcomes
from humantasks.tasks.reminder_schedules import Escalations, Reminders, When
from recovery.runs.extension import File


@as_ask
def ask(
    title: str,
    to: str | Sequence[str],
    *,
    details: str = "",
    form: Form | None = None,
    outcomes: Outcomes | None = None,
    attachments: Sequence[File] = (),
    priority: Literal["low", "normal", "high", "urgent"] = "normal",
    due: When | None = None,
    remind: Reminders | None = None,
    escalate: Escalations | None = None,
    timeout: When | None = None,
    default: str | None = None,
    business_hours: BusinessHours | str | None = None,
    quorum: int = 1,
    self_approval: bool = True,
    exclude: Excluded = (),
    name: str = "ask",
) -> Answer:
    """Park until `quorum` assignees approve or one gives another outcome, or until the timeout.

    `outcomes` maps each button's name to its form. `exclude` bars people, such as an earlier answer's voters.
    `remind` is "1h" for once, "every 1h" to repeat, or a list. `escalate` maps each delay to the people
    who are then added. Every duration counts from when the task opens.
    """
    terms = TaskTerms(
        title,
        to,
        details=details,
        form=form,
        outcomes=outcomes,
        attachments=attachments,
        priority=priority,
        due=due,
        remind=remind,
        escalate=escalate,
        timeout=timeout,
        default=default,
        business_hours=business_hours,
        quorum=quorum,
        self_approval=self_approval,
        exclude=exclude,
    )
    return wait_for_answer(terms, name)
