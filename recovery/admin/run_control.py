"""What an operator does to runs: to one from its page, or to many from the list."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from recovery.admin.base import Operation, StateAdmin, administered
from recovery.admin.pages import Table, badge, link, page_url
from recovery.control import reports
from recovery.control.bulk import for_each
from recovery.control.forks import fork_run
from recovery.errors import Conflict
from recovery.models import FINISHED, IN_ORDER, RETRYABLE, Role, Run, Status
from recovery.runs.lifecycle import cancel_run, retry_run
from recovery.runs.status import allowed_actions

MOST_AT_ONCE = 500
_MOST_NAMED = 10


class ForkForm(forms.Form):
    call = forms.TypedChoiceField(label="Start again at", coerce=UUID)
    effects = forms.ChoiceField(
        label="Effects from that call on",
        required=False,
        widget=forms.RadioSelect,
        choices=[("reuse", "Reuse their results, and do none again"), ("repeat", "Do them again")],
        help_text="If there are any and you choose neither, the fork is refused and names them.",
    )

    def __init__(self, data: Any, run: Run) -> None:
        super().__init__(data, initial={"call": run.failed_call_id})
        calls = run.calls.filter(lost=False).only("run", "branch", "name", "count", "state")
        choices = [(call.id, f"{call} ({call.state})") for call in calls.order_by(*IN_ORDER)]
        self.fields["call"].choices = choices  # type: ignore[attr-defined]


def _fork(request: HttpRequest, run: Run, data: dict[str, Any]) -> HttpResponse:
    fork_id = fork_run(run.id, data["call"], effects=data["effects"] or None, started_by=request.user.pk)
    messages.success(request, f"This is a new run, forked from {run}.")
    return redirect(page_url(Run(id=fork_id)))


def _cancel(request: HttpRequest, run_id: UUID) -> None:
    if not cancel_run(run_id, by=request.user.get_username()):
        raise Conflict("This run had already been cancelled.")


def cancel_and_report(request: HttpRequest, run: Run, data: dict[str, Any]) -> str:
    _cancel(request, run.id)
    return reports.cancelled(run.id)


OPERATIONS = [
    Operation(
        "retry",
        "Retry",
        reports.retry_question,
        lambda request, run, data: reports.retried(run.id, retry_run(run.id)),
        offered=lambda run: "retry" in allowed_actions(run),
    ),
    Operation(
        "fork",
        "Fork",
        "Start a new run that keeps this one's results up to a call. This one can then no longer be retried.",
        _fork,
        offered=lambda run: "fork" in allowed_actions(run),
        form=ForkForm,
    ),
    Operation(
        "cancel",
        "Cancel run",
        "Cancel this run and its children? Its open tasks are withdrawn.",
        cancel_and_report,
        offered=lambda run: "cancel" in allowed_actions(run),
        role=Role.MEMBER,
        danger=True,
    ),
]


@admin.action(description="Cancel the selected runs", permissions=["cancel"])
def cancel_selected(screen: StateAdmin, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse | None:
    allowed = Q(workspace__in=administered(request, Role.MEMBER)) & ~Q(status__in=FINISHED)
    return _confirm_and_apply(screen, request, runs, allowed, "Cancel", lambda id: _cancel(request, id))


@admin.action(description="Retry the selected runs", permissions=["retry"])
def retry_selected(screen: StateAdmin, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse | None:
    allowed = RETRYABLE & Q(workspace__in=administered(request))
    return _confirm_and_apply(screen, request, runs, allowed, "Retry", retry_run)


def _why_not(request: HttpRequest, run: Run, verb: str) -> str:
    if run.workspace_id not in administered(request, Role.MEMBER if verb == "Cancel" else Role.ADMIN):
        return f"Your role in {run.workspace_id} does not allow it."
    if verb == "Retry" and run.status == Status.FAILED:
        return "It was failed on purpose, compensated, forked or erased."
    return f"Its status is {run.status}."


def _confirm_and_apply(
    screen: StateAdmin,
    request: HttpRequest,
    selected: QuerySet[Run],
    allowed: Q,
    verb: str,
    change: Callable[[UUID], object],
) -> HttpResponse | None:
    """Run a bulk action. The confirmation posts the ids that it showed, so no newer run changes."""
    chosen = list(selected.filter(allowed)[:MOST_AT_ONCE])
    left = {run: _why_not(request, run, verb) for run in selected.exclude(allowed)[:_MOST_NAMED]}
    if "confirmed" in request.POST or not chosen:
        tally = for_each((run.id for run in chosen), change)
        for run in chosen:
            if run.id in tally.done:
                screen.log_change(request, run, verb)
            else:
                left[run] = tally.refused[str(run.id)]
        # Some of those that were confirmed may have left the list's search since.
        asked = max(len(set(request.POST.getlist(ACTION_CHECKBOX_NAME))), len(chosen))
        if tally.done:
            level = messages.SUCCESS if len(tally.done) == asked else messages.WARNING
            messages.add_message(request, level, f"{verb}: done for {len(tally.done)} of {asked}.")
        else:
            messages.warning(request, f"You cannot {verb.lower()} any of those runs as they stand.")
        for run, why in list(left.items())[:_MOST_NAMED]:
            messages.warning(request, f"{run} was left as it is. {why}")
        return None
    ids = [(ACTION_CHECKBOX_NAME, run.id) for run in chosen]
    more = f"Only {MOST_AT_ONCE} are taken at once. Repeat this for the rest." * (len(chosen) == MOST_AT_ONCE)
    rows = [[link(run), badge(run.status), run.workspace_id, run.created_at] for run in chosen]
    headers = ["Run", "Status", "Workspace", "Started"]
    sections = [Table("The selected runs that allow it", headers, rows, note=more)]
    if left:
        note = f"The first {_MOST_NAMED}." * (len(left) == _MOST_NAMED)
        reasons = [[link(run), why] for run, why in left.items()]
        sections.append(Table("Left as they are", ["Run", "Why"], reasons, note=note))
    return screen.page(
        request,
        f"{verb} runs",
        sections=sections,
        form=forms.Form(),
        hidden=[("action", request.POST["action"]), ("confirmed", "yes"), *ids],
        submit=f"{verb} {len(chosen)} {'run' if len(chosen) == 1 else 'runs'}",
        danger=verb == "Cancel",
        back=request.get_full_path(),
    )
