"""The pages under "My requests"."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache

from humantasks.access import kept_input, names
from humantasks.access.assignees import own_names
from humantasks.access.permissions import key_of
from humantasks.models import Task, Vote
from humantasks.outcomes import label_of
from humantasks.requests import lifecycle
from humantasks.requests.notices import stopped_midway
from humantasks.requests.progress import Progress, State, progress_of, requests_of
from recovery.auth.access import User, workspaces
from recovery.errors import FileAltered
from recovery.files import downloads, store
from recovery.models import Role
from recovery.values import shown

PAGE_SIZE = 25


def _own(request: HttpRequest, id: UUID) -> Progress:
    for progress in progress_of(list(requests_of(request.user).filter(run=id))):
        return progress
    raise Http404


def _is_with(user: User, task: Task) -> bool:
    key = key_of(user.pk)
    if task.claimed_key:
        return task.claimed_key == key
    return key not in (*task.barred, *task.voters) and bool(set(own_names(user)) & set(task.to))


def _holders(user: User, progress: Progress) -> list[dict[str, Any]]:
    return [{"task": task, "is_yours": _is_with(user, task)} for task in progress.open_tasks]


def _people(listed: Sequence[Progress]) -> Iterator[names.Named]:
    for task in (task for progress in listed for task in progress.open_tasks):
        yield from [(task.claimed_by, task.claimed_key), *names.users_in(task.to)]


def _may_withdraw(user: User, progress: Progress) -> bool:
    return not progress.is_over and progress.run.workspace_id in workspaces(user, Role.MEMBER)


@never_cache
@login_required(login_url="inbox:login")
def listing(request: HttpRequest) -> HttpResponse:
    page = Paginator(requests_of(request.user).order_by("-id"), PAGE_SIZE).get_page(request.GET.get("page"))
    found = progress_of(list(page))
    rows = [{"progress": progress, "holders": _holders(request.user, progress)} for progress in found]
    with names.preloaded(_people(found)):
        return render(request, "bide/inbox/requests/list.html", {"rows": rows, "page": page})


@never_cache
@login_required(login_url="inbox:login")
def detail(request: HttpRequest, id: UUID) -> HttpResponse:
    progress, votes = _own(request, id), defaultdict(list)
    for vote in Vote.objects.filter(wait__in=[task.wait_id for task in progress.tasks]):
        said = {"label": label_of(vote.outcome), "comment": shown(vote.answer)["comment"]}
        votes[vote.wait_id].append({"vote": vote, **said})
    context = {
        "progress": progress,
        "holders": _holders(request.user, progress),
        "steps": [{"task": task, "votes": votes[task.wait_id]} for task in progress.tasks],
        "midway": stopped_midway(progress),
        "may_withdraw": _may_withdraw(request.user, progress),
    }
    with names.preloaded(_people([progress])):
        return render(request, "bide/inbox/requests/detail.html", context)


@never_cache
@login_required(login_url="inbox:login")
def file(request: HttpRequest, id: UUID, file_id: str) -> HttpResponseBase:
    progress = _own(request, id)
    is_submitted = any(line.file_id == file_id for line in progress.lines)
    row = store.by_id(file_id, progress.run.workspace_id) if is_submitted else None
    if row is None:
        raise Http404
    try:
        return downloads.download(request, row)
    except FileAltered:
        messages.error(request, _("This file is missing or damaged. Tell an administrator."))
        return redirect("inbox:request", id)


@kept_input.signed_in()
def withdraw(request: HttpRequest, id: UUID) -> HttpResponse:
    progress, is_posted = _own(request, id), request.method == "POST"
    if is_posted and _may_withdraw(request.user, progress):
        lifecycle.withdraw(progress.request, request.user, was_warned="warned" in request.POST)
        progress = _own(request, id)
    if progress.is_over:
        if progress.state != State.WITHDRAWN:
            messages.error(request, _("Your request has already ended, so it was not withdrawn."))
        return redirect("inbox:request", id)
    if not _may_withdraw(request.user, progress):
        messages.error(request, _("Only a member of this workspace can withdraw a request."))
        return redirect("inbox:request", id)
    context = {
        "progress": progress,
        "has_acted": is_posted or lifecycle.may_have_acted(progress.request),
        "is_news": is_posted,
    }
    return render(request, "bide/inbox/requests/withdraw.html", context, status=409 if is_posted else 200)
