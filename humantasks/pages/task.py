"""A task's page. It is one form, so that whichever button is pressed, all that was typed comes with it."""

import json
from contextlib import suppress
from copy import copy
from functools import partial
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from humantasks.access import kept_input, names, permissions
from humantasks.models import Task
from humantasks.pages import lost_tasks, picker, task_actions
from humantasks.pages.answer_form import AnswerForm, browser_time_zone
from humantasks.pages.listing import Listing
from humantasks.pages.task_context import TaskPage
from humantasks.tasks import drafts
from recovery.errors import BideError, Invalid
from recovery.values import digest

_SHOWN_AGAIN = "bide_shown_again"


@kept_input.signed_in()
def task(request: HttpRequest, id: UUID) -> HttpResponse:
    user, found = request.user, Task.objects.filter(id=id).first()
    if found is None or not permissions.may_read(user, found):
        return lost_tasks.refuse(request, found)
    if request.GET.get("find") in picker.HANDOVERS:
        return _matches(request, found)
    form = AnswerForm(found, drafts.read_draft(found, user))
    with names.preloaded():
        if request.method != "POST":
            return _show(request, found, form, _restore(request, form))
        if _is_reload(request, found):
            return redirect(request.get_full_path())
        return _post(request, found, form)


def _post(request: HttpRequest, task: Task, form: AnswerForm) -> HttpResponse:
    user, data, problem, status = request.user, request.POST, "", 200
    only_edits = "add" in data or "remove" in data or "find" in data
    with browser_time_zone(request):
        try:
            if "comment" in data or not ("do" in data or "find" in data):
                form.take(request)
                if "do" in data or only_edits:
                    _keep_draft(request, form)
            if "do" in data:
                return _done(request, task, task_actions.perform(task, user, data))
            if not only_edits:
                status = form.submit(data, partial(permissions.authorised, user))
                if status == 200:
                    return _done(request, task, _("Your answer was saved."))
                _keep_draft(request, form)
        except BideError as error:
            problem, status = _in_words(error), error.status
    if (fresh := Task.objects.filter(id=task.id).first()) is None:
        return lost_tasks.refuse(request, None)
    form.task = fresh
    shown = [entry for entry in request.session.get(_SHOWN_AGAIN, []) if entry[0] != str(task.id)]
    request.session[_SHOWN_AGAIN] = [*shown[-9:], _fingerprint(request, fresh)]
    return _show(request, fresh, form, data, problem, status)


def _in_words(error: BideError) -> str:
    """An error's message for the page, without the names that the API gives to fields."""
    return (
        " ".join(one["message"] for one in error.extra["errors"])
        if isinstance(error, Invalid)
        else str(error)
    )


def _keep_draft(request: HttpRequest, form: AnswerForm) -> None:
    with suppress(BideError):  # the task has ended or is no longer theirs, and the page will say so
        form.save_draft(request.user)


def _done(request: HttpRequest, task: Task, message: str) -> HttpResponse:
    if message:
        messages.success(request, message)
    fresh = Task.objects.filter(id=task.id).first()
    if fresh is None or not permissions.may_read(request.user, fresh):
        return redirect(reverse("inbox:list") + Listing(request.user, request.GET).query())
    if kept_input.was_shown(request) and (left := task_actions.unsent(request.POST)):
        kept_input.keep(request, request.path, request.user.pk, left)
    return redirect(request.get_full_path())


def _fingerprint(request: HttpRequest, task: Task) -> list[str]:
    draft = json.dumps(drafts.read_draft(task, request.user), default=str)
    return [str(task.id), digest(request.POST.urlencode()), digest(draft)]


def _is_reload(request: HttpRequest, task: Task) -> bool:
    """Whether the browser is posting again what drew the page, though the draft has moved on since."""
    now = _fingerprint(request, task)
    return any(then[:2] == now[:2] and then != now for then in request.session.get(_SHOWN_AGAIN, []))


def _restore(request: HttpRequest, form: AnswerForm) -> QueryDict:
    """Put back what an earlier page could not use."""
    kept = kept_input.take(request) or QueryDict(mutable=True)
    if "comment" in kept:
        for button in ("add", "remove"):
            kept.pop(button, None)
        earlier = copy(request)
        earlier.POST = kept  # type: ignore[assignment]
        with suppress(BideError):
            form.take(earlier)
            form.save_draft(request.user)
    return kept


def _show(
    request: HttpRequest, task: Task, form: AnswerForm, typed: QueryDict, problem: str = "", status: int = 200
) -> HttpResponse:
    page = TaskPage(task, request.user, Listing(request.user, request.GET))
    with names.preloaded(page.people()):
        context = page.context(form, typed, problem, status)
        context |= {"stamp": kept_input.stamp(request, request.path), "was_posted": request.method == "POST"}
        return render(request, "bide/inbox/task.html", context, status=status)


def _matches(request: HttpRequest, task: Task) -> HttpResponse:
    """The picker's list, which the page's script asks for as a name is typed."""
    do, user = request.GET["find"], request.user
    if not TaskPage(task, user, Listing(user, request.GET)).may[do]:
        raise Http404
    found = picker.options(task, user, do, request.GET, request.GET.get("words", ""))
    return render(request, "bide/inbox/people.html", {"picker": found})


@require_POST
def draft(request: HttpRequest, id: UUID) -> HttpResponse:
    """Autosave a draft. The page's script posts the form here as it is typed."""
    if not request.user.is_authenticated:
        return HttpResponse(status=403)
    found = Task.objects.filter(id=id).first()
    if found is None or not permissions.may_read(request.user, found):
        return _plain(_("This task has been deleted, or it is not for you."), 404)
    form = AnswerForm(found, drafts.read_draft(found, request.user))
    try:
        form.take(request)
        form.save_draft(request.user)
    except BideError as error:
        return _plain(str(error), error.status)
    return HttpResponse(status=204)


def _plain(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain; charset=utf-8")
