"""Answering a task. One of answer, timeout and cancellation wins, and the losers are told which."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from django.db import connection
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.access.permissions import (
    UNCHECKED,
    Person,
    authorised,
    check_can_vote,
    set_claim,
)
from humantasks.answers import Answer
from humantasks.forms.values import checked_values
from humantasks.kinds import PLAIN, Submission, kind_of, one_click_outcomes
from humantasks.models import MAX_COMMENT, Action, BareWait, Draft, Outcome, Task, TaskStatus, Vote
from humantasks.tasks import attachments, queries
from humantasks.tasks.audit import REFUSED, record
from humantasks.tasks.lifecycle import ANSWER, close_task, lost_to
from humantasks.tasks.locks import lock_task
from recovery.auth.access import User
from recovery.base.compiled_queries import Compiled
from recovery.base.transactions import transition
from recovery.deadlines import pubsub
from recovery.errors import BideError, Conflict, Forbidden, Gone, Invalid
from recovery.models import Call, CallState
from recovery.runs.extension import (
    answer_wait,
    expire_rivals,
    expire_wait,
    is_being_decided,
    lock_races,
    lock_wait,
)
from recovery.values import checked_text, same_saved

Asked = TypeVar("Asked", Task, BareWait)

DECISION_SECONDS = 2  # how long an answer waits for its race to be decided; Slack allows three

_RELOADED: dict[type, Compiled[Any, Any]] = {
    Task: Compiled(lambda task: Task.objects.filter(pk=task)),
    BareWait: Compiled(lambda wait: BareWait.objects.filter(pk=wait)),
}


class BeingDecided(Conflict):
    """Another branch of the task's race may have won. The task is still open, and nothing was saved."""

    code = "being_decided"


class _TimeIsUp(Exception):
    """The wait's time, or a rival's in its race, ran out while its answer was being saved."""


def complete(
    task: Asked,
    user: User,
    outcome: str,
    values: Any = None,
    comment: str = "",
    *,
    extra: Mapping[str, Any] | None = None,
    via: str = "",
) -> Asked:
    """Answer as a user. Returns the task, still open if its quorum needs more, or raises a BideError."""
    return decide(
        task, lambda fresh: authorised(user, fresh), Submission(outcome, values, comment, extra or {}, via)
    )


def click(task: Task, user: User, outcome: str, comment: str = "", via: str = "") -> Task:
    """Answer without the task's page, in bulk or from a chat."""
    if task.is_open and outcome in task.choices and outcome not in one_click_outcomes(task):
        raise Invalid("task", _("it must be answered on its own page"))
    return complete(task, user, outcome, comment=comment, via=via)


def answer(
    task: Asked, by: str, outcome: str, values: Any, comment: str, extra: Mapping[str, Any] | None = None
) -> Asked:
    """Answer in any name that `exclude` does not bar, with no check of authority. For tests."""

    def identify(fresh: Asked) -> Person:
        if UNCHECKED + by in fresh.excluded:
            raise Forbidden(f"The task's `exclude` bars {by}. Answer with another name, as in by='ann'.")
        return Person(by, UNCHECKED + by)

    return decide(task, identify, Submission(outcome, values, comment, extra or {}))


def decide(asked: Asked, identify: Callable[[Asked], Person], submission: Submission) -> Asked:
    """Validate and save an answer. `identify` runs under the lock, and returns the person or raises."""
    try:
        try:
            checked: Submission | Invalid = _checked(
                asked, submission
            )  # a form's validators run outside the lock
        except Invalid as error:
            checked = error
        result = _try_answer(asked, identify, checked)
        if isinstance(result, BeingDecided) and _await_decision(asked):
            result = _try_answer(asked, identify, checked)
        # Raised out here, since an expiry that this answer came upon must still commit.
        if isinstance(result, BideError):
            raise result
    except BideError as error:
        REFUSED.add(f"answer.{error.code}")
        raise
    return result


def _try_answer(
    asked: Asked, identify: Callable[[Asked], Person], submission: Submission | Invalid
) -> Asked | BideError:
    try:
        return _save_answer(asked, identify, submission)
    except _TimeIsUp:
        return _save_answer(asked, identify, submission)


def _await_decision(asked: Asked) -> bool:
    if connection.in_atomic_block:  # the caller's transaction holds the lock that a worker would need
        return False
    waits = Call.objects.filter(id=asked.wait_id).defer("result")
    undecided = waits.filter(state=CallState.WAITING)
    return any(
        pubsub.wait_until(lambda: not any(map(is_being_decided, undecided.all())), run_id, DECISION_SECONDS)
        for run_id in waits.values_list("run_id", flat=True)
    )


def _checked(asked: Asked, submission: Submission) -> Submission:
    if (choice := asked.choices.get(submission.outcome)) is None:
        raise Invalid("outcome", f"choose one of {', '.join(asked.choices)}")
    checked_text(submission.comment, "comment", MAX_COMMENT, blank=True)
    for name in submission.extra:
        if name not in (kind_of(asked) if isinstance(asked, Task) else PLAIN).extra_fields:
            raise Invalid(name[:100], "an answer to this task has no such field")
    if choice.is_optional and submission.values in (None, {}):
        return replace(submission, values={})
    if asked.outcomes and not choice.form and submission.values:
        raise Invalid("values", f"the outcome {choice.name} has no form, so it takes none")
    return replace(submission, values=checked_values(choice, submission.values))


@transition
def _save_answer(
    asked: Asked, identify: Callable[[Asked], Person], submission: Submission | Invalid
) -> Asked | BideError:
    lock_races(asked.wait_id)
    wait = lock_wait(asked.wait_id)
    if wait is None:
        raise Gone(_("This task and its run have been deleted."))
    if wait.due_at and wait.due_at <= timezone.now() and expire_wait(wait.id):
        wait.refresh_from_db()
    reloaded: list[Asked] = _RELOADED[type(asked)](asked)
    [asked] = reloaded
    votes = queries.votes_on(wait.id)
    try:
        person = identify(asked)
    except BideError as error:
        return error
    if isinstance(submission, Invalid):
        return submission if wait.state == CallState.WAITING else _too_late_error(asked, wait)
    given = _answer_of(asked, person, submission)
    text = ANSWER.encode(given, "answer")
    repeated = any(vote.person == person.key and same_saved(vote.answer, text) for vote in votes)
    if wait.state != CallState.WAITING:
        won = repeated and wait.state == CallState.SUCCEEDED and votes[-1].outcome == submission.outcome
        return asked if won else _too_late_error(asked, wait)
    if repeated:
        return asked
    check_can_vote(asked, person)
    if isinstance(asked, Task):
        kind_of(asked).check(asked, person.user, submission)
    expire_rivals(wait)
    if is_being_decided(wait):
        return BeingDecided(
            _(
                "Something that this task is in a race with has just ended, and the race is being decided. "
                "Your answer has not been counted, and the task is still open. Send it again in a moment."
            )
        )
    attachments.keep(attachments.files_in(text), asked.workspace_id, wait.run_id, wait.id, "values")
    _count_vote(asked, wait, person, given, submission.via, votes)
    return asked


def _answer_of(asked: Asked, person: Person, submission: Submission) -> Answer:
    bound = {
        "on_behalf_of": person.on_behalf_of and person.on_behalf_of.name,
        "attachments": [one["sha256"] for one in asked.attachments],
    }
    extra = {**submission.extra, **{name: value for name, value in bound.items() if value}}
    return Answer(submission.outcome, person.name, submission.comment, submission.values, extra=extra)


def _count_vote(
    asked: Asked, wait: Call, person: Person, given: Answer, via: str, earlier: list[Vote]
) -> None:
    """Save a vote. A quorum of approvals ends the wait, and so does any other outcome at once."""
    other = person.on_behalf_of
    behalf = {"on_behalf_of": other.name, "behalf_key": other.key} if other else {}
    text = ANSWER.encode(given, "answer")
    wait.votes.create(
        person=person.key, by=person.name, **behalf, to=asked.to, outcome=given.outcome, answer=text
    )
    asked.voters += person.keys
    asked.approvals += given.approved
    decided = not given.approved or asked.approvals >= asked.quorum
    if decided:
        votes = (*(ANSWER.decode(vote.answer, "answer") for vote in earlier), given)
        saved = answer_wait(wait, ANSWER.encode(replace(given, votes=votes), "answer"), person.name)
        if not saved or is_being_decided(wait):
            raise _TimeIsUp
    if not isinstance(asked, Task):
        asked.save()
        return
    _record_vote(asked, person, given, via)
    if decided:
        asked.outcome, asked.comment = given.outcome, given.comment
        asked.answered_by, asked.answered_key = person.name, person.key
        close_task(asked, TaskStatus.COMPLETED)
    else:
        set_claim(asked, None)
        asked.save()
        Draft.objects.filter(task=asked, user=person.user and person.user.pk).delete()


def _record_vote(task: Task, person: Person, given: Answer, via: str) -> None:
    action = Action(given.outcome) if given.outcome in Outcome.values else Action.ANSWERED
    count = [task.approvals, task.quorum] if given.approved and task.quorum > 1 else None
    word = "on behalf of" if task.delegated_by else "for"
    notes = [
        given.outcome if action == Action.ANSWERED else "",
        f"{word} {given.on_behalf_of}" if given.on_behalf_of else "",
        "({} of {})".format(*count) if count else "",
        f"through {via}" if via else "",
    ]
    detail = " ".join(filter(None, notes))
    record(task, action, person, detail, given.comment, outcome=given.outcome, count=count, via=via)


def refusal(task: Task) -> BideError:
    """The error for someone who acts on a task that has ended."""
    winner: dict[str, Any] = {
        "status": task.status,
        "outcome": task.outcome or None,
        "by": task.answered_by or None,
    }
    if task.lost_to:
        winner |= {"by": task.lost_to["by"], "race": task.lost_to}
    return (Conflict if task.status == TaskStatus.COMPLETED else Gone)(task.ending, winner=winner)


def lock_open_task(task: Task) -> Task:
    """Lock and reload a task that is about to be changed. Raises if it has ended."""
    fresh = lock_task(task.id)
    if fresh is None:
        raise Gone(_("This task and its run have been deleted."))
    if not fresh.is_open:
        raise refusal(fresh)
    return fresh


def _too_late_error(asked: Asked, wait: Call) -> BideError:
    if isinstance(asked, Task):
        return refusal(asked)
    if wait.state != CallState.SUCCEEDED:
        status = TaskStatus.EXPIRED if wait.state == CallState.EXPIRED else TaskStatus.CANCELLED
        return refusal(Task(status=status, lost_to=lost_to(wait)))
    won = ANSWER.decode(wait.result, "answer")
    return refusal(Task(status=TaskStatus.COMPLETED, outcome=won.outcome, answered_by=won.by))
