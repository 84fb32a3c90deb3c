"""The inbox."""

from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from humantasks import transitions
from humantasks.listing import tasks_for
from humantasks.models import TaskStatus
from recovery.errors import BideError

PAGE_SIZE = 50


@never_cache
@login_required(login_url="inbox:login")
def inbox(request: HttpRequest) -> HttpResponse:
    done = request.GET.get("show") == "done"
    tasks = tasks_for(request.user)
    if done:
        tasks = tasks.exclude(status=TaskStatus.OPEN).order_by("-closed_at")
    else:
        tasks = tasks.filter(status=TaskStatus.OPEN).order_by("id")
    page = Paginator(tasks, PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "bide/inbox/list.html", {"page": page, "done": done})


@never_cache
@login_required(login_url="inbox:login")
def task(request: HttpRequest, id: UUID) -> HttpResponse:
    found = get_object_or_404(tasks_for(request.user), id=id)
    context: dict[str, Any] = {"task": found, "comment": request.POST.get("comment", "").strip()}
    status = 200
    if request.method == "POST":
        try:
            transitions.complete(
                found, request.user, request.POST.get("outcome", ""), None, context["comment"]
            )
            return redirect("inbox:task", id)
        except BideError as error:
            found.refresh_from_db()
            context["refusal"], status = str(error), error.status
    return render(request, "bide/inbox/task.html", context, status=status)
