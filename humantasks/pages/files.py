"""Showing, serving and uploading a task's files."""

from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST, require_safe

from humantasks.access import permissions
from humantasks.forms.uploads import Uploader, size_in_words
from humantasks.models import Task
from humantasks.tasks import attachments
from recovery.errors import FileAltered, NotFound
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


def serve_file(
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
    return serve_file(request, task, attachments.files_of(task), file_id)


@require_POST
def upload(request: HttpRequest, id: UUID) -> HttpResponse:
    """Store a file as soon as it is chosen, so that the draft can hold it."""
    task = Task.objects.filter(id=id).first()
    if not (task and task.is_open and permissions.may_answer(request.user, task)):
        raise Http404
    return store_upload(request, task.workspace_id)


def store_upload(request: HttpRequest, workspace: str) -> HttpResponse:
    """Save the `file` that a form's script has posted, and answer with its reference or the problem."""
    try:
        if (sent := request.FILES.get("file")) is None:
            raise ValueError(_("Choose a file."))
        row = Uploader(request.user.pk).save(sent, workspace, max_upload())
    except ValueError as error:
        return JsonResponse({"detail": str(error)}, status=422)
    return JsonResponse(store.reference_to(row), status=201)


inbox_patterns: list[URLPattern] = [
    path("<uuid:id>/files/", upload, name="upload"),
    path("<uuid:id>/files/<str:file_id>", file, name="file"),
]
