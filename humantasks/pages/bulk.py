"""Deciding several tasks at once: a page that names them, then the decision itself."""

from contextlib import suppress
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.template.defaultfilters import truncatechars
from django.urls import reverse
from django.utils.translation import gettext as _, ngettext

from humantasks.access import kept_input, names
from humantasks.access.permissions import Claimed, holder, may_read
from humantasks.kinds import is_one_click
from humantasks.models import Outcome, Task
from humantasks.pages.lost_tasks import how_it_was_lost
from humantasks.pages.rows import people_in, rows_for
from humantasks.tasks import completion
from humantasks.tasks.queries import UserTasks
from recovery.errors import BideError, Conflict, NotFound
from recovery.ids import parse_id


@kept_input.signed_in("inbox:list")
def confirm(request: HttpRequest) -> HttpResponse:
    """Name the ticked tasks. This changes nothing: its form posts exactly those tasks to the list."""
    back = f"{reverse('inbox:list')}?{request.GET.urlencode()}".rstrip("?")
    ids, outcome = _ids(request.POST), request.POST.get("outcome", "")
    if not ids or outcome not in Outcome.values:
        messages.error(request, _("Tick the tasks to decide first."))
        return redirect(back)
    tasks = []
    for task in _find(request, ids):
        if task.is_open and is_one_click(task):
            tasks.append(task)
        else:
            why = names.ending(task) or _needs_its_page()
            _report(request, _("“%(title)s” is left out. %(why)s"), task, why)
    if not tasks:
        return redirect(back)
    rows = rows_for(tasks, UserTasks(request.user))
    context = {
        "rows": rows,
        "outcome": outcome,
        "action": _action(outcome, len(rows)),
        "question": _question(outcome, len(rows)),
        "comment": request.POST.get("comment", ""),
        "back": back,
        "stamp": kept_input.stamp(request, reverse("inbox:list")),
    }
    with names.preloaded(people_in(rows)):
        return render(request, "bide/inbox/confirm.html", context)


def _action(outcome: str, count: int) -> str:
    if outcome == Outcome.APPROVED:
        return ngettext("Approve %(count)d task", "Approve %(count)d tasks", count) % {"count": count}
    return ngettext("Reject %(count)d task", "Reject %(count)d tasks", count) % {"count": count}


def _question(outcome: str, count: int) -> str:
    if outcome == Outcome.APPROVED:
        return ngettext("Approve %(count)d task?", "Approve %(count)d tasks?", count) % {"count": count}
    return ngettext("Reject %(count)d task?", "Reject %(count)d tasks?", count) % {"count": count}


def _success(outcome: str, count: int) -> str:
    if outcome == Outcome.APPROVED:
        return ngettext("You approved %(count)d task.", "You approved %(count)d tasks.", count) % {
            "count": count
        }
    return ngettext("You rejected %(count)d task.", "You rejected %(count)d tasks.", count) % {"count": count}


def decide(request: HttpRequest) -> None:
    """Answer each posted `task`, and leave a message for each that refuses."""
    ids, outcome = _ids(request.POST), request.POST.get("outcome", "")
    comment = request.POST.get("comment", "").strip()
    if "cancel" in request.POST:
        _keep_ticks(request, ids, comment)
        return
    if not ids or outcome not in Outcome.values:
        messages.error(request, _("Tick the tasks to decide first."))
        return
    refused = _("“%(title)s” was not rejected. %(why)s")
    if outcome == Outcome.APPROVED:
        refused = _("“%(title)s” was not approved. %(why)s")
    done, undecided = 0, []
    for task in _find(request, ids):
        if task.is_open and not is_one_click(task):
            _report(request, refused, task, _needs_its_page())
            continue
        try:
            completion.click(task, request.user, outcome, comment)
            done += 1
        except BideError as error:
            _report(request, refused, task, _reason(task, error))
            if isinstance(error, Conflict):  # it may pass, as a colleague's claim does
                undecided.append(task.id)
    if undecided:
        _keep_ticks(request, undecided, comment)
    if done:
        messages.success(request, _success(outcome, done))


def _needs_its_page() -> str:
    return _("It must be answered on its own page.")


def _reason(task: Task, error: BideError) -> str:
    if isinstance(error, Claimed) and (other := holder(task)):
        name = names.full_name(other.user)
        return _("%(name)s has claimed this task, and must release it first.") % {"name": name}
    return names.ending(task) or str(error)


def _report(request: HttpRequest, sentence: str, task: Task, why: str) -> None:
    messages.error(request, sentence % {"title": truncatechars(task.title, 200), "why": why})


def _keep_ticks(request: HttpRequest, ids: list[UUID], comment: str) -> None:
    data = QueryDict(mutable=True)
    data.setlist("task", [str(id) for id in ids])
    data["comment"] = comment
    kept_input.keep(request, request.path, request.user.pk, data)


def take_undecided(request: HttpRequest) -> tuple[list[UUID], str]:
    """The ticks and the comment that the last bulk decision left undecided, once."""
    kept = kept_input.take(request) or QueryDict()
    return _ids(kept), str(kept.get("comment", ""))


def _ids(data: QueryDict) -> list[UUID]:
    # A browser restores boxes that share a name by position, so each tick of the list is named for its task.
    ticks = [name.removeprefix("tick-") for name in data if name.startswith("tick-")]
    ids = []
    for text in (*ticks, *data.getlist("task")):
        with suppress(NotFound):
            ids.append(parse_id(text, "task"))
    return list(dict.fromkeys(ids))


def _find(request: HttpRequest, ids: list[UUID]) -> list[Task]:
    """Load the tasks that the user may read, in the order given, and say how many others there were."""
    found, readable, gone = Task.objects.in_bulk(ids), [], 0
    for task in map(found.get, ids):
        if task and may_read(request.user, task):
            readable.append(task)
        elif task and (why := how_it_was_lost(task, request.user)):
            messages.error(request, _("One of the ticked tasks is no longer yours. %(why)s") % {"why": why})
        else:
            gone += 1
    if gone:
        sentence = ngettext(
            "%(count)d of the ticked tasks no longer exists.",
            "%(count)d of the ticked tasks no longer exist.",
            gone,
        )
        messages.error(request, sentence % {"count": gone})
    return readable
