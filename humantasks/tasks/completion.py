"""Answering a task. One of answer, timeout and cancellation wins, and the losers are told which."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from django.db import connection
from django.utils import timezone

from humantasks.access.permissions import UNCHECKED, Person, authorised, check_can_vote, set_claim
from humantasks.answers import Answer
from humantasks.forms.values import checked_values
from humantasks.kinds import PLAIN, Submission, is_one_click, kind_of
from humantasks.models import MAX_COMMENT, Action, BareWait, Draft, Outcome, Task, TaskStatus, Vote
from humantasks.tasks.audit import REFUSED, record
from humantasks.tasks.lifecycle import ANSWER, close_task, lost_to
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.deadlines import pubsub
from recovery.errors import BideError, Conflict, Gone, Invalid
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
    if task.is_open and not is_one_click(task):
        raise Invalid("task", "it must be answered on its own page")
    return complete(task, user, outcome, comment=comment, via=via)


def answer(
    task: Asked, by: str, outcome: str, values: Any, comment: str, extra: Mapping[str, Any] | None = None
) -> Asked:
    """Answer in any name, with no check of authority. For tests."""
    return decide(
        task, lambda fresh: Person(by, UNCHECKED + by), Submission(outcome, values, comment, extra or {})
    )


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
    if submission.outcome not in Outcome.values:
        raise Invalid("outcome", f"choose one of {', '.join(Outcome.values)}")
    checked_text(submission.comment, "comment", MAX_COMMENT, blank=True)
    for name in submission.extra:
        if name not in (kind_of(asked) if isinstance(asked, Task) else PLAIN).extra_fields:
            raise Invalid(name[:100], "an answer to this task has no such field")
    if submission.outcome == Outcome.REJECTED and submission.values in (None, {}):
        return replace(submission, values={})  # nobody has to fill in a form to say no
    return replace(submission, values=checked_values(asked, submission.values))


@transition
def _save_answer(
    asked: Asked, identify: Callable[[Asked], Person], submission: Submission | Invalid
) -> Asked | BideError:
    lock_races(asked.wait_id)
    wait = lock_wait(asked.wait_id)
    if wait is None:
        raise Gone("This task and its run have been deleted.")
    if wait.due_at and wait.due_at <= timezone.now() and expire_wait(wait.id):
        wait.refresh_from_db()
    asked = type(asked).objects.get(pk=asked.pk)
    votes = list(wait.votes.all())
    try:
        person = identify(asked)
    except BideError as error:
        return error
    if isinstance(submission, Invalid):
        return submission if wait.state == CallState.WAITING else _too_late_error(asked, wait)
    outcome: Any = submission.outcome  # `_checked` has validated it
    given = Answer(outcome, person.name, submission.comment, submission.values, extra=dict(submission.extra))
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
            "Something that this task is in a race with has just ended, and the race is being decided. "
            "Your answer has not been counted, and the task is still open. Send it again in a moment."
        )
    _count_vote(asked, wait, person, given, submission.via, votes)
    return asked


def _count_vote(
    asked: Asked, wait: Call, person: Person, given: Answer, via: str, earlier: list[Vote]
) -> None:
    """Save a vote, and end the wait on one rejection or a quorum of approvals."""
    delegator = person.on_behalf_of.name if person.on_behalf_of else ""
    text = ANSWER.encode(given, "answer")
    wait.votes.create(
        person=person.key, by=person.name, on_behalf_of=delegator, outcome=given.outcome, answer=text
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
    notes = [
        f"on behalf of {delegator}" if delegator else "",
        f"({asked.approvals} of {asked.quorum})" if given.approved and asked.quorum > 1 else "",
        f"through {via}" if via else "",
    ]
    record(asked, Action(given.outcome), person, " ".join(filter(None, notes)), given.comment)
    if decided:
        asked.outcome, asked.answered_by, asked.comment = given.outcome, person.name, given.comment
        close_task(asked, TaskStatus.COMPLETED)
    else:
        set_claim(asked, None)
        asked.save()
        Draft.objects.filter(task=asked, user=person.user and person.user.pk).delete()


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


def _too_late_error(asked: Asked, wait: Call) -> BideError:
    if isinstance(asked, Task):
        return refusal(asked)
    if wait.state != CallState.SUCCEEDED:
        status = TaskStatus.EXPIRED if wait.state == CallState.EXPIRED else TaskStatus.CANCELLED
        return refusal(Task(status=status, lost_to=lost_to(wait)))
    won = ANSWER.decode(wait.result, "answer")
    return refusal(Task(status=TaskStatus.COMPLETED, outcome=won.outcome, answered_by=won.by))
