"""A task's files, for its readers and through its resume links."""

from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST, require_safe

from humantasks.access import permissions
from humantasks.access.links import find_link, link_holder
from humantasks.forms.uploads import Uploader, size_in_words
from humantasks.models import Task
from humantasks.tasks import attachments
from recovery.errors import BideError, FileAltered, NotFound
from recovery.files import downloads, media_types, store
from recovery.files.limits import max_upload


def file_url(task: Task, id: str, link: str = "") -> str:
    return reverse("bide-link-file", args=[link, id]) if link else reverse("inbox:file", args=[task.id, id])


def attachments_of(task: Task, link: str = "") -> list[dict[str, Any]]:
    """For the page. `kind` is "image", "pdf", or empty for a file that can only be downloaded."""
    return [
        {
            "name": one["name"],
            "size": size_in_words(one["size"]),
            "url": file_url(task, one["id"], link),
            "kind": media_types.of_stored(one["id"], one["size"]).removeprefix("application/").split("/")[0],
        }
        for one in task.attachments
    ]


def _served(
    request: HttpRequest, task: Task, allowed: list[attachments.Reference], id: str
) -> HttpResponseBase:
    reference = next((one for one in allowed if one["id"] == id), None)
    if reference is None:
        raise Http404
    try:
        return downloads.shown(request, store.find(reference, task.workspace_id))
    except (FileAltered, NotFound) as error:
        text = _("This file is missing, or is not the one that was saved. Tell an admin before you decide.")
        return HttpResponse(text, status=error.status, content_type="text/plain; charset=utf-8")


@require_safe
@login_required(login_url="inbox:login")
def file(request: HttpRequest, id: UUID, file_id: str) -> HttpResponseBase:
    task = Task.objects.filter(id=id).first()
    if task is None or not permissions.may_read(request.user, task):
        raise Http404
    return _served(request, task, attachments.files_of(task), file_id)


@require_safe
def linked_file(request: HttpRequest, secret: str, file_id: str) -> HttpResponseBase:
    """An outsider gets what the task shows and what they sent, and not their colleagues' uploads."""
    try:
        link = find_link(secret)
        task = Task.objects.get(id=str(link.task_id))
        person = link_holder(link, task)
    except BideError as error:
        response: HttpResponseBase = render(
            request, "bide/inbox/link.html", {"problem": str(error)}, status=error.status
        )
    else:
        answers = task.wait.votes.filter(person=person.key).values_list("answer", flat=True)
        own = [one for answer in answers for one in attachments.files_in(answer)]
        response = _served(request, task, [*attachments.shown_files(task), *own], file_id)
    response["Referrer-Policy"], response["X-Robots-Tag"] = "no-referrer", "noindex, nofollow"
    return response


@require_POST
def upload(request: HttpRequest, id: UUID) -> HttpResponse:
    """Store a file as soon as it is chosen, so that the draft can hold it."""
    task, sent = Task.objects.filter(id=id).first(), request.FILES.get("file")
    if not (task and task.is_open and permissions.may_answer(request.user, task)):
        raise Http404
    try:
        if sent is None:
            raise ValueError(_("Choose a file."))
        row = Uploader(request.user.pk).save(sent, task.workspace_id, max_upload())
    except ValueError as error:
        return JsonResponse({"detail": str(error)}, status=422)
    return JsonResponse(store.reference_to(row), status=201)


inbox_patterns: list[URLPattern] = [
    path("<uuid:id>/files/", upload, name="upload"),
    path("<uuid:id>/files/<str:file_id>", file, name="file"),
]
link_patterns: list[URLPattern] = [
    path("answer/<str:secret>/files/<str:file_id>", linked_file, name="bide-link-file")
]
