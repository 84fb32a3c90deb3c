"""Who may download a file, and the response that streams it."""

from collections.abc import AsyncIterator
from typing import IO

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import FileResponse, HttpRequest

from recovery.auth import visibility
from recovery.auth.access import User
from recovery.files import media_types, store
from recovery.files.content import BLOCK
from recovery.models import Call, FileUse, Run, SavedFile


def _shown_to(user: User, run: Run, uses: QuerySet[FileUse]) -> QuerySet[FileUse]:
    """Those of a run's uses that are in values which this member of its workspace may read."""
    if not visibility.may_read_values(user, run):
        return uses.none()
    answers = Call.objects.filter(id__in=uses.values("place"), kind__in=list(visibility.OF_ANSWERS))
    hidden = [wait.id for wait in answers.defer("result") if not visibility.may_read_answer(user, wait)]
    return uses.exclude(place__in=[*hidden, store.PRIVATE])


def files_of(user: User, run: Run) -> QuerySet[SavedFile]:
    uses = _shown_to(user, run, FileUse.objects.filter(holder=run.id))
    return SavedFile.objects.filter(id__in=uses.values("file")).order_by("created_at", "id")


def may_download(user: User, file: SavedFile) -> bool:
    """For a member of the file's workspace: they uploaded it, or may read a value that refers to it."""
    runs = Run.objects.filter(id__in=file.uses.values("holder")).defer("input", "result")
    return file.uploaded_by_id == user.pk or any(
        _shown_to(user, run, file.uses.filter(holder=run.id)).exists() for run in runs.iterator(100)
    )


def download(request: HttpRequest, file: SavedFile) -> FileResponse:
    """Always an attachment of no known type, so that a browser runs nothing in it."""
    return _streamed(request, file, store.open_verified(file), "")


def shown(request: HttpRequest, file: SavedFile) -> FileResponse:
    """For a page: an image is shown in place, a PDF has its type, and anything else is as in `download`."""
    content = store.open_verified(file)
    media_type = media_types.of_content(content.read(media_types.HEAD))
    content.seek(0)
    return _streamed(request, file, content, media_type)


def _streamed(request: HttpRequest, file: SavedFile, content: IO[bytes], media_type: str) -> FileResponse:
    response = FileResponse(
        content,
        as_attachment=not media_type.startswith("image/"),
        filename=file.name,
        content_type=media_type or "application/octet-stream",
    )
    response["Content-Security-Policy"] = (
        "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox allow-downloads"
    )
    response["X-Content-Type-Options"], response["Cache-Control"] = "nosniff", "private, no-store"
    if isinstance(request, ASGIRequest):  # there, Django reads a plain iterator to its end before it sends
        response.streaming_content = _blocks(content)
    return response


async def _blocks(content: IO[bytes]) -> AsyncIterator[bytes]:
    while block := await sync_to_async(content.read, thread_sensitive=False)(BLOCK):
        yield block
