"""Where requests stand. Any number of them takes the same few queries."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet, TextChoices
from django.utils.functional import cached_property
from django.utils.translation import gettext as _, gettext_lazy

from humantasks.access.permissions import key_of
from humantasks.forms.layout import layout
from humantasks.forms.lines import Line, lines_of
from humantasks.models import Outcome, Request, Task, TaskStatus
from humantasks.outcomes import label_of
from humantasks.requests.lifecycle import run_key
from humantasks.templatetags.bide_tasks import process
from recovery.auth.access import User, workspaces
from recovery.models import FINISHED, Call, CallState, Run, Status
from recovery.runs.extension import EFFECT_KINDS
from recovery.values import shown

_LONGEST_RESULT = 2000


class State(TextChoices):
    WAITING = "waiting", gettext_lazy("Waiting")
    IN_PROGRESS = "in_progress", gettext_lazy("In progress")
    HELD_UP = "held_up", gettext_lazy("Held up")
    APPROVED = "approved", gettext_lazy("Approved")
    REJECTED = "rejected", gettext_lazy("Rejected")
    EXPIRED = "expired", gettext_lazy("Expired")
    FINISHED = "finished", gettext_lazy("Finished")
    FAILED = "failed", gettext_lazy("Failed")
    WITHDRAWN = "withdrawn", gettext_lazy("Withdrawn")
    CANCELLED = "cancelled", gettext_lazy("Cancelled")


_TONES = {State.APPROVED: "good", State.REJECTED: "bad", State.FAILED: "bad", State.HELD_UP: "warm"}
_SENTENCES = {
    State.IN_PROGRESS: gettext_lazy("It is being processed."),
    State.HELD_UP: gettext_lazy("A technical problem is holding it up. An administrator can get it going."),
    State.APPROVED: gettext_lazy("Your request was approved."),
    State.REJECTED: gettext_lazy("Your request was rejected."),
    State.EXPIRED: gettext_lazy("Your request ended because nobody decided in time."),
    State.FINISHED: gettext_lazy("Your request is finished."),
    State.FAILED: gettext_lazy(
        "A technical problem stopped your request. Part of it may have been carried out, "
        "so ask an administrator before you send it again."
    ),
    State.WITHDRAWN: gettext_lazy("You withdrew this request."),
    State.CANCELLED: gettext_lazy("Your request was cancelled."),
}


@dataclass
class Progress:
    """A request, with its latest run and the tasks of its whole process, oldest first."""

    request: Request
    run: Run
    tasks: list[Task]
    has_blocked_child: bool
    acted_at: list[datetime]  # when each of its effects and children succeeded

    @property
    def title(self) -> str:
        return process(self.run.flow)

    @property
    def is_over(self) -> bool:
        return self.run.status in FINISHED

    @property
    def open_tasks(self) -> list[Task]:
        """The open tasks, and none once the run has ended, though a child's stays open for a moment."""
        return [] if self.is_over else [task for task in self.tasks if task.is_open]

    @cached_property
    def lines(self) -> list[Line]:
        """What was submitted."""
        form, values = self.request.form, json.loads(self.request.values)
        return list(lines_of(layout(json.loads(form)), values)) if form else []

    @property
    def may_be_corrected(self) -> bool:
        """Whether the requester has since answered a task of their own, which may have changed its values."""
        return any(key_of(self.request.user_id) in task.voters for task in self.tasks)

    @property
    def summary(self) -> list[Line]:
        """The first few submitted values, which tell a request from the requester's others."""
        return self.lines[:3]

    @cached_property
    def _result(self) -> object:
        return shown(self.run.result) if self.run.status == Status.SUCCEEDED else None

    @property
    def text(self) -> str:
        """What the flow returned, if that is text."""
        text = self._result.strip() if isinstance(self._result, str) else ""
        return text if len(text) <= _LONGEST_RESULT else f"{text[:_LONGEST_RESULT]}…"

    @cached_property
    def decision(self) -> Task | None:
        return last_decision(self.tasks, key_of(self.request.user_id))

    @cached_property
    def _is_unclear(self) -> bool:
        """Whether the last task may only have followed up on an earlier one that went the other way."""
        if (last := self.decision) is None or last.closed_at is None:
            return False
        if last.outcome == Outcome.APPROVED:
            return any(task.outcome == Outcome.REJECTED for task in self.tasks)
        approvals = [one.closed_at for one in self.tasks if one.closed_at and one.outcome == Outcome.APPROVED]
        return any(approved < at < last.closed_at for approved in approvals for at in self.acted_at)

    @cached_property
    def state(self) -> State:
        match self.run.status:
            case Status.FAILED:
                return State.FAILED
            case Status.CANCELLED:
                return State.WITHDRAWN if self.request.withdrawn else State.CANCELLED
            case Status.BLOCKED:
                return State.HELD_UP
            case Status.SUCCEEDED if self.text or self.decision is None or self._is_unclear:
                return State.FINISHED
            case Status.SUCCEEDED if self.decision:
                outcome = self.decision.outcome
                if outcome == Outcome.APPROVED and self._result is not False:
                    return State.APPROVED
                if outcome == Outcome.REJECTED:
                    return State.REJECTED
                return State.FINISHED if outcome else State.EXPIRED
        if self.has_blocked_child:
            return State.HELD_UP
        return State.WAITING if self.open_tasks else State.IN_PROGRESS

    @property
    def tone(self) -> str:
        return _TONES.get(self.state, "")

    @property
    def sentence(self) -> str:
        """How it ended, or why nobody has it. Empty while it waits for somebody."""
        if self.text:
            return self.text
        outcome = self.decision.outcome if self.decision and not self._is_unclear else Outcome.APPROVED
        if self.state == State.FINISHED and outcome != Outcome.APPROVED:
            return _("Your request ended with “%(outcome)s”.") % {"outcome": label_of(outcome)}
        return str(_SENTENCES.get(self.state, ""))


def last_decision(tasks: Sequence[Task], requester_key: str) -> Task | None:
    """The task that a finished request goes by.

    An approval does not outweigh a refusal by somebody who was asked at the same time. Nor does the
    requester's own, which only corrects or acknowledges something.
    """
    ended = [task for task in tasks if task.status in (TaskStatus.COMPLETED, TaskStatus.EXPIRED)]
    ended.sort(key=lambda task: task.closed_at or task.created_at, reverse=True)
    by_others = [
        task for task in ended if not (task.outcome == Outcome.APPROVED and task.voters == [requester_key])
    ]
    if (last := next(iter(by_others or ended), None)) is None or last.outcome != Outcome.APPROVED:
        return last
    beside = (task for task in ended if task.closed_at and task.closed_at > last.created_at)
    return next((task for task in beside if task.outcome == Outcome.REJECTED), last)


def requests_of(user: User) -> QuerySet[Request]:
    """The user's own, whatever their flows' `visible_to`, in the workspaces that they still belong to."""
    return with_runs().filter(user=user.pk, run__workspace_id__in=workspaces(user))


def with_runs() -> QuerySet[Request]:
    return Request.objects.select_related("run").defer("run__input", "run__result", "run__traceback")


def progress_of(requests: Sequence[Request]) -> list[Progress]:
    """Load where each request stands. One whose latest run was pruned ahead of its first is left out."""
    ids = [request.run_id for request in requests]
    keyed = Run.objects.filter(
        workspace_id__in={request.run.workspace_id for request in requests}, key__in=map(run_key, ids)
    )
    latest = {run.first_id: run for run in keyed.defer("input", "traceback")}
    tasks = defaultdict(list)
    unshown = ("details", "form", "outcomes", "attachments", "schedule", "callback_url")
    for task in Task.objects.filter(root_id__in=ids).defer(*unshown).order_by("created_at", "id"):
        tasks[task.root_id].append(task)
    held_up = _with_blocked_descendants(run for run in latest.values() if run.status not in FINISHED)
    acted_at = defaultdict[UUID, list[datetime]](list)
    acts = Call.objects.filter(kind__in=[*EFFECT_KINDS, "child"], state=CallState.SUCCEEDED)
    for id, at in acts.filter(run__in=[run.id for run in latest.values()]).values_list("run", "settled_at"):
        acted_at[id] += [at] if at else []
    return [
        Progress(one, run, tasks[one.run_id], run.id in held_up, acted_at[run.id])
        for one in requests
        if (run := latest.get(one.run_id))
    ]


def _with_blocked_descendants(runs: Iterable[Run]) -> set[UUID]:
    """The ids of the runs that wait on a blocked descendant, in two queries for each generation."""
    roots, found = {run.id: run.id for run in runs}, set()
    while roots:
        awaited = Call.objects.filter(run__in=roots, kind="child", state=CallState.WAITING)
        waits = {id: roots[run_id] for id, run_id in awaited.values_list("id", "run")}
        children = Run.objects.filter(parent_call_id__in=waits).values_list("id", "parent_call_id", "status")
        roots = {id: waits[wait] for id, wait, _status in children if wait}
        found |= {roots[id] for id, _wait, status in children if status == Status.BLOCKED}
    return found
