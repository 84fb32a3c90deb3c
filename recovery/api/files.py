from django.http import FileResponse, HttpRequest
from ninja import File, Form, Router, Schema, Status, UploadedFile
from pydantic import BaseModel, Field

from recovery.api.base import caller
from recovery.api.openapi import DOWNLOAD
from recovery.errors import NotFound
from recovery.files import downloads, store
from recovery.models import Role

router = Router(tags=["Files"])


class UploadIn(Schema):
    name: str = Field("", description="The uploaded file's own name, unless given.")


class FileOut(BaseModel, from_attributes=True):
    """Give this whole object wherever a flow takes a `bide.File`."""

    id: str
    name: str
    size: int
    sha256: str


@router.post("/files", response={201: FileOut})
def upload_file(request: HttpRequest, form: Form[UploadIn], file: File[UploadedFile]) -> Status[FileOut]:
    """Store a file. The body is `multipart/form-data`. It is removed after a day unless a run takes it."""
    who = caller(request, Role.MEMBER)
    row = store.save(form.name or file.name or "", file, who.workspace, user_id=who.user.pk)
    return Status(201, FileOut.model_validate(row))


@router.get("/files/{id}", openapi_extra=DOWNLOAD)
def download_file(request: HttpRequest, id: str) -> FileResponse:
    """For whoever uploaded it, or may read a run's value that refers to it. Altered bytes answer 409."""
    who = caller(request)
    row = store.by_id(id, who.workspace)
    if row is None or not downloads.may_download(who.user, row):
        raise NotFound(f"There is no such file that you may read in the workspace {who.workspace}.")
    return downloads.download(request, row)
