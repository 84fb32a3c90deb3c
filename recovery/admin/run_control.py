"""What an operator does to runs: to one from its page, or to many from the list."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from recovery.admin.base import Operation, StateAdmin, administered
from recovery.admin.pages import Table, badge, link, page_url
from recovery.control.bulk import for_each
from recovery.control.forks import fork_run
from recovery.models import FINISHED, IN_ORDER, RETRYABLE, Role, Run
from recovery.runs.lifecycle import cancel_run, retry_run
from recovery.runs.status import allowed_actions

MOST_AT_ONCE = 500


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
    return redirect(page_url(Run(id=fork_id)))


OPERATIONS = [
    Operation(
        "retry",
        "Retry",
        "Resume this run? The call that failed gets a fresh budget, and no other is repeated.",
        lambda request, run, data: retry_run(run.id),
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
        lambda request, run, data: cancel_run(run.id, by=request.user.get_username()),
        offered=lambda run: "cancel" in allowed_actions(run),
        role=Role.MEMBER,
        danger=True,
    ),
]


@admin.action(description="Cancel the selected runs", permissions=["cancel"])
def cancel_selected(screen: StateAdmin, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse | None:
    runs = runs.filter(workspace__in=administered(request, Role.MEMBER)).exclude(status__in=FINISHED)
    return _confirm_and_apply(
        screen, request, runs, "Cancel", lambda id: cancel_run(id, by=request.user.get_username())
    )


@admin.action(description="Retry the selected runs", permissions=["retry"])
def retry_selected(screen: StateAdmin, request: HttpRequest, runs: QuerySet[Run]) -> HttpResponse | None:
    runs = runs.filter(RETRYABLE, workspace__in=administered(request))
    return _confirm_and_apply(screen, request, runs, "Retry", retry_run)


def _confirm_and_apply(
    screen: StateAdmin, request: HttpRequest, runs: QuerySet[Run], verb: str, change: Callable[[UUID], object]
) -> HttpResponse | None:
    """Run a bulk action. The confirmation posts the ids that it showed, so no newer run changes."""
    chosen = list(runs[:MOST_AT_ONCE])
    if not chosen:
        messages.warning(request, f"You cannot {verb.lower()} any of those runs as they stand.")
        return None
    if "confirmed" in request.POST:
        tally = for_each((run.id for run in chosen), change)
        for run in chosen:
            if run.id in tally.done:
                screen.log_change(request, run, verb)
        messages.success(request, f"{verb}: done for {len(tally.done)} of {len(chosen)}.")
        for reason in set(tally.refused.values()):
            messages.warning(request, reason)
        return None
    ids = [(ACTION_CHECKBOX_NAME, run.id) for run in chosen]
    more = f"Only {MOST_AT_ONCE} are taken at once. Repeat this for the rest." * (len(chosen) == MOST_AT_ONCE)
    rows = [[link(run), badge(run.status), run.workspace_id, run.created_at] for run in chosen]
    headers = ["Run", "Status", "Workspace", "Started"]
    return screen.page(
        request,
        f"{verb} runs",
        sections=[Table("The selected runs that allow it", headers, rows, note=more)],
        form=forms.Form(),
        hidden=[("action", request.POST["action"]), ("confirmed", "yes"), *ids],
        submit=f"{verb} {len(chosen)} {'run' if len(chosen) == 1 else 'runs'}",
        danger=verb == "Cancel",
        back=request.get_full_path(),
    )
