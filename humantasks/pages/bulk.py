"""Deciding several tasks at once: a page that names them, then the decision itself."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize, truncatechars
from django.urls import reverse
from django.views.decorators.cache import never_cache

from humantasks.kinds import is_one_click
from humantasks.models import Outcome, Task
from humantasks.tasks import completion
from recovery.auth.access import workspaces
from recovery.errors import BideError, Conflict, NotFound
from recovery.ids import parse_id

_VERBS = {Outcome.APPROVED.value: "Approve", Outcome.REJECTED.value: "Reject"}
_UNDECIDED = "bide_undecided"
_NO_TICKS = "Tick the tasks to decide first."


@never_cache
@login_required(login_url="inbox:login")
def confirm(request: HttpRequest) -> HttpResponse:
    """Name the ticked tasks. This changes nothing: its form posts exactly those tasks to the list."""
    back = f"{reverse('inbox:list')}?{request.GET.urlencode()}".rstrip("?")
    # A browser restores boxes that share a name by position, so each tick is named for its task.
    ids = _ids([name.removeprefix("tick-") for name in request.POST if name.startswith("tick-")])
    outcome = request.POST.get("outcome", "")
    if not ids or outcome not in _VERBS:
        messages.error(request, _NO_TICKS)
        return redirect(back)
    tasks = []
    for task in _find(request, ids):
        if task.is_open and is_one_click(task):
            tasks.append(task)
        else:
            why = task.ending or "It must be answered on its own page."
            messages.error(request, f"“{truncatechars(task.title, 200)}” is left out. {why}")
    if not tasks:
        return redirect(back)
    context = {
        "tasks": tasks,
        "outcome": outcome,
        "verb": _VERBS[outcome],
        "comment": request.POST.get("comment", ""),
        "back": back,
    }
    return render(request, "bide/inbox/confirm.html", context)


def decide(request: HttpRequest) -> None:
    """Answer each posted `task`, and leave a message for each that refuses."""
    ids = _ids(request.POST.getlist("task"))
    outcome, comment = request.POST.get("outcome", ""), request.POST.get("comment", "").strip()
    if "cancel" in request.POST:
        request.session[_UNDECIDED] = {"ids": list(map(str, ids)), "comment": comment}
        return
    done, undecided = 0, []
    for task in _find(request, ids):
        try:
            completion.click(task, request.user, outcome, comment)
            done += 1
        except BideError as error:
            messages.error(request, f"“{truncatechars(task.title, 200)}” was not {outcome[:8]}. {error}")
            if isinstance(error, Conflict):  # it may pass, as a colleague's claim does
                undecided.append(str(task.id))
    if undecided:
        request.session[_UNDECIDED] = {"ids": undecided, "comment": comment}
    if done:
        messages.success(request, f"You {outcome} {done} task{pluralize(done)}.")
    elif not ids:
        messages.error(request, _NO_TICKS)


def take_undecided(request: HttpRequest) -> dict[str, Any]:
    """Pop the `ids` and `comment` of the last bulk decision's undecided tasks from the session."""
    return dict(request.session.pop(_UNDECIDED, {"ids": [], "comment": ""}))


def _ids(given: list[str]) -> list[UUID]:
    ids = []
    for text in given:
        with suppress(NotFound):
            ids.append(parse_id(text, "task"))
    return list(dict.fromkeys(ids))


def _find(request: HttpRequest, ids: list[UUID]) -> list[Task]:
    """Load the tasks in the order given, and add a message that counts the missing ones."""
    found = Task.objects.filter(workspace_id__in=workspaces(request.user)).in_bulk(ids)
    if gone := len(ids) - len(found):
        messages.error(request, f"{gone} of the ticked tasks no longer exist{pluralize(gone, 's,')}.")
    return [found[id] for id in ids if id in found]
