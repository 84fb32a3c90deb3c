"""Opening and closing a task, always in the commit that does the same to its wait."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.utils import timezone
from django.utils.translation import gettext, gettext_noop

from humantasks.access.assignees import MOST, describe_assignees, digested_assignees, parse_assignees
from humantasks.access.exclusions import Excluded, excluded_keys, excluded_names
from humantasks.access.permissions import account_keys, key_of, lineage, starters
from humantasks.answers import Answer
from humantasks.forms.schemas import Form
from humantasks.forms.values import checked_values, typed_values
from humantasks.hours import BusinessHours
from humantasks.kinds import PLAIN, TaskKind
from humantasks.models import Action, BareWait, Draft, Outcome, Priority, Task, TaskStatus, how_it_lost
from humantasks.notifications import notices
from humantasks.tasks import attachments
from humantasks.tasks.audit import ENDED, age_bucket, record
from humantasks.tasks.causes import approval_causes, approval_summaries
from humantasks.tasks.changed_questions import MAX_DETAILS, Wording, check_wording, digest_of, wording_of
from humantasks.tasks.outcome_terms import Forms, Outcomes, forms_by_outcome, saved_columns
from humantasks.tasks.reminder_schedules import Clock, Escalations, Reminders, ReminderSchedule, When
from humantasks.tasks.reminders import REMIND, arm_next
from recovery.auth.feature_gates import Gate
from recovery.deadlines import pubsub
from recovery.deadlines.arm import disarm
from recovery.errors import Invalid, TimedOut
from recovery.models import Call, CallState, Closure, Origin, Run
from recovery.runs.extension import (
    File,
    FlowPass,
    Lease,
    Record,
    WaitKind,
    race_winner,
    unmonitored,
    wait_for,
)
from recovery.values import Codec, checked_text, shown

ANSWER = Codec(Answer)
MAX_TITLE = 1000


def parse_priority(name: Any) -> Priority:
    try:
        return Priority[str(name).strip().upper()]
    except KeyError:
        raise Invalid("priority", f"choose one of {', '.join(Priority.names).lower()}") from None


@dataclass(frozen=True)
class TaskTerms:
    """What is asked, of whom and by when, as `ask` takes it. `barred` holds users' ids."""

    title: str
    to: str | Sequence[str]
    details: str = ""
    form: Form | None = None
    outcomes: Outcomes | None = None
    attachments: Sequence[File] = ()
    priority: str = "normal"
    due: When | None = None
    remind: Reminders | None = None
    escalate: Escalations | None = None
    timeout: When | None = None
    default: str | None = None
    business_hours: BusinessHours | str | None = None
    quorum: int = 1
    self_approval: bool = True
    exclude: Excluded = ()
    barred: Sequence[Any] = ()
    kind: TaskKind = PLAIN

    def __post_init__(self) -> None:
        checked_text(self.title, "title", MAX_TITLE)
        if type(self.quorum) is not int or not 1 <= self.quorum <= MOST:
            raise Invalid("quorum", f"it must be a whole number from 1 to {MOST}")
        if self.default not in (None, *self.forms):
            raise Invalid("default", f"choose one of {', '.join(self.forms)}")
        if self.quorum > 1 and Outcome.APPROVED not in self.forms:
            raise Invalid("quorum", "it counts approvals, so one of the outcomes must be 'approved'")
        if self.default and self.timeout is None:
            raise Invalid("default", "it is the outcome at the timeout, so give a timeout too")

    @cached_property
    def forms(self) -> Forms:
        return forms_by_outcome(self.form, self.outcomes)

    @property
    def wording(self) -> Wording:
        return wording_of(self.details, self.form, self.outcomes)

    @cached_property
    def assignees(self) -> list[str]:
        return parse_assignees(self.to)

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that must match on replay. The rest are read once, so a deploy may change them."""
        rules = {"quorum": self.quorum, "self_approval": self.self_approval, "default": self.default}
        unusual = {name: value for name, value in rules.items() if value != getattr(TaskTerms, name)}
        files = [[one["name"], one["sha256"]] for one in attachments.references_to(self.attachments)]
        lists: dict[str, Any] = {"attachments": files, "exclude": excluded_names(self.exclude)}
        unusual |= {name: value for name, value in lists.items() if value}
        return {"title": self.title, "to": digested_assignees(self.to), **unusual}

    @property
    def summary(self) -> str:
        return f"{describe_assignees(self.to)} to answer “{self.title}”"

    @cached_property
    def clock(self) -> Clock:
        hours = self.business_hours
        given = isinstance(hours, BusinessHours) or hours is None
        return Clock(timezone.now(), hours if given else BusinessHours(str(hours)))  # type: ignore[arg-type]

    def expires_at(self) -> datetime | None:
        return None if self.timeout is None else self.clock.at(self.timeout, "timeout")


def open_task(terms: TaskTerms, run_id: UUID, wait_id: UUID, **fields: Any) -> Task | None:
    """Create the task for a new wait that is due at `terms.expires_at()`. None with projection off."""
    run = Run.objects.defer("input", "result").get(id=run_id)
    barred = [*terms.barred, *([] if terms.self_approval else starters(run))]
    schedule = ReminderSchedule.plan(terms.clock, terms.remind, terms.escalate)
    named = [*terms.assignees, *(name for _, to in schedule.escalations for name in to)]
    excluded = excluded_keys(excluded_names(terms.exclude), run)
    rules: dict[str, Any] = {
        "workspace_id": run.workspace_id,
        "wait_id": wait_id,
        "to": terms.assignees,
        **saved_columns(terms.form, terms.outcomes),
        "attachments": attachments.references_to(terms.attachments),
        "quorum": terms.quorum,
        "barred": [key_of(user_id) for user_id in barred] + account_keys(named) + excluded,
        "excluded": excluded,
    }
    task = Task(
        run_id=run_id,
        kind=terms.kind.name,
        title=terms.title,
        details=checked_text(terms.details, "details", MAX_DETAILS, blank=True),
        priority=parse_priority(terms.priority),
        default=terms.default or "",
        schedule=schedule.as_json(),
        due_at=terms.expires_at() if terms.due is None else terms.clock.at(terms.due, "due"),
        expires_at=terms.expires_at(),
        **_process_of(run),
        **rules,
        **fields,
    )
    if terms.default and not task.choices[terms.default].is_optional:
        try:
            checked_values(task.choices[terms.default], {})
        except Invalid as error:
            verb = "approve" if terms.default == Outcome.APPROVED else f"give {terms.default}"
            raise Invalid("default", f"to {verb} by default, give {error.field} a default too") from None
    attachments.keep(attachments.shown_files(task), run.workspace_id, run_id, wait_id, "attachments")
    if not (terms.kind.always_projected or Gate.HUMAN_TASK_PROJECTION.is_on):
        BareWait.objects.create(**rules)
        return None
    task.save(force_insert=True)
    record(task, Action.OPENED, detail=f"for {', '.join(task.to)}", to=task.to)
    notices.notify_assignees(task, Action.OPENED, task.to)
    arm_next(task)
    return task


def _process_of(run: Run) -> dict[str, Any]:
    """A fork begins a process of its own, for whoever began the original."""
    family = list(lineage(run))
    root = next((one for one in family if one.origin == Origin.FORK), family[-1])
    users = get_user_model()._default_manager
    asker = users.filter(pk=starter).first() if (starter := family[-1].started_by_id) else None
    person = {"asked_by": asker.get_username(), "asked_key": key_of(asker.pk)} if asker else {}
    return {"root_id": root.first_id, "process": root.flow, **person}


def close_task(task: Task, status: TaskStatus) -> None:
    """Close a task and notify. The caller holds the run's lock, and has ended the wait."""
    had_schedule, task.schedule = bool(task.schedule), {}
    task.status, task.closed_at = status, timezone.now()
    task.save()
    Draft.objects.filter(task=task).delete()
    outcome = task.outcome if task.outcome in Outcome.values else "other"
    how = outcome if status == TaskStatus.COMPLETED else status.value
    ENDED.add(how, age_bucket(task.closed_at - task.created_at))
    notices.notify_ended(task)
    if had_schedule:
        disarm(REMIND, task.id)
    pubsub.publish(task.id)


def lost_to(wait: Call) -> dict[str, Any] | None:
    """Describe the winner of a race that this wait lost. No title is given: that task may be private."""
    if (won := race_winner(wait)) is None:
        return None
    if won.kind == APPROVAL.name and won.state == CallState.SUCCEEDED:
        answer = shown(won.result)
        verb = answer["outcome"] if answer["outcome"] in Outcome.values else "answered"
        how = f"another task was {verb} by {answer['by']} first"
        return {"kind": won.kind, "outcome": answer["outcome"], "by": answer["by"], "how": how}
    phrases = {"timer": gettext_noop("a timer ran out first"), "signal": gettext_noop("a signal came first")}
    ended = phrases.get(won.kind, f"the {won.kind} {won.name} ended first")
    how = gettext_noop("another wait timed out first") if won.state == CallState.EXPIRED else ended
    return {"kind": won.kind, "outcome": None, "by": None, "how": how}


def ending_of(task: Task, name: str = "") -> str:
    """How the task ended, and whether its branch lost a race after it was decided."""
    won = lost_to(task.wait) if task.status == TaskStatus.COMPLETED else None
    then = gettext("Its branch then lost a race, because %(why)s.") % {"why": how_it_lost(won)} if won else ""
    return f"{task.ending_by(name or task.answered_by)} {then}".strip()


def _abandon(wait_id: UUID, state: CallState) -> None:
    status = TaskStatus.EXPIRED if state == CallState.EXPIRED else TaskStatus.CANCELLED
    for task in Task.objects.filter(wait_id=wait_id, status=TaskStatus.OPEN):
        task.outcome = task.default if status == TaskStatus.EXPIRED else ""
        task.lost_to = lost_to(task.wait)
        because = f"because {task.lost_to['how']}" if task.lost_to else ""
        detail = f"and {task.outcome} by default" if task.outcome else because
        record(task, Action(status.value), detail=detail, outcome=task.outcome, lost_to=task.lost_to)
        close_task(task, status)


APPROVAL = WaitKind(
    "approval", Closure.WAITING_APPROVAL, _abandon, causes=approval_causes, summaries=approval_summaries
)


class _TypedAnswer(Codec):
    """Decodes an answer with its form's types. Values that no longer fit block the run, as any result."""

    def __init__(self, terms: TaskTerms) -> None:
        self.terms = terms

    def decode(self, text: str, field: str) -> Answer:
        return self.typed(ANSWER.decode(text, field))

    def typed(self, answer: Answer) -> Answer:
        forms, outcome = self.terms.forms, answer.outcome
        if outcome not in (*forms, "expired"):  # the flow has no branch for it, and might take it for another
            raise Invalid("outcome", f"it was {outcome!r}, which is no longer one of the outcomes")
        is_filled = answer.values or answer.approved or (self.terms.outcomes is not None and outcome in forms)
        values = typed_values(forms.get(outcome), answer.values) if is_filled else {}
        return replace(answer, values=values, votes=tuple(map(self.typed, answer.votes)))


@unmonitored
def wait_for_answer(
    terms: TaskTerms, name: str, arguments: Any = None, opened: Callable[[Task], object] = lambda task: None
) -> Answer:
    """In a flow: open the task once, and park until it ends. `opened` runs in the commit that opens it."""

    def project(lease: Lease, wait: Record) -> None:
        if task := open_task(terms, lease.run_id, wait.id):
            opened(task)

    def reworded(wait: Record) -> None:
        if wait.state != CallState.EXPIRED or terms.default:  # or else nothing was answered
            check_wording(wording, wait)

    if isinstance(hours := terms.business_hours, BusinessHours) and hours.ambiguity:
        FlowPass("A task").warn("ambiguous", hours.ambiguity)
    codec, wording = _TypedAnswer(terms), terms.wording
    try:
        answer: Answer = wait_for(
            APPROVAL,
            name,
            terms.arguments if arguments is None else arguments,
            summary=terms.summary,
            due_at=terms.expires_at,
            opened=project,
            codec=codec,
            shown=digest_of(wording),
            shown_differs=reworded,
        )
    except TimedOut:
        return codec.typed(Answer(terms.default or "expired", timed_out=True))
    if answer.approved and not all(vote.values == answer.values for vote in answer.votes):
        said = (
            f"The approvers of {name} gave different values, and `values` has only the last. Compare `votes`."
        )
        FlowPass("A task").warn("votes_differ", said)
    return answer
