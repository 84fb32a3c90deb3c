"""Saving a file, finding it by a reference, reading it against its digest, and removing it."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from secrets import token_hex
from typing import IO, Any
from uuid import UUID

from django.core.files import File
from django.core.files.storage import Storage, default_storage
from django.utils import timezone

from recovery.base import call_limits
from recovery.base.conf import conf
from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.deadlines.registry import FollowUp, deadline
from recovery.errors import FileAltered, Invalid, NotFound, TooLarge
from recovery.files.content import BLOCK, ID, MARK, copied
from recovery.models import FileUse, Queue, Run, SavedFile, Workspace
from recovery.values import checked_text, shown

FIELDS = ("id", "name", "size", "sha256")
PRIVATE = UUID(int=0)  # the place of a use that lets nobody read the file
_ID = re.compile(ID)
_KEEP_UNUSED = timedelta(days=1)
_REMOVE_AGAIN = timedelta(minutes=5)
_REMOVE_SECONDS = 60


def storage() -> Storage:
    configured: Any = default_storage
    if getattr(configured, "max_memory_size", None) == 0:
        configured.max_memory_size = BLOCK  # by default, django-storages downloads a whole file to memory
    return default_storage


def path_of(id: str) -> str:
    return f"bide/files/{id}"


def _checked_name(name: Any) -> str:
    """Bide puts no name in a path, but users' code may."""
    text = checked_text(name, "name")
    if text in (".", "..") or any(char in "/\\" or unicodedata.category(char) == "Cc" for char in text):
        raise Invalid("name", "give a name such as report.pdf, with no folder or control character")
    return text


def save(
    name: str, content: Any, workspace: str, *, run_id: UUID | None = None, user_id: Any = None, id: str = ""
) -> SavedFile:
    row = SavedFile(id=id or MARK + token_hex(16), name=_checked_name(name), uploaded_by_id=user_id)
    row.workspace_id = checked_text(workspace, "workspace")
    with copied(content, conf().max_file) as copy:
        row.size, row.sha256 = copy.size, copy.sha256
        _reserve(row, run_id)  # first, so that a crash leaves no bytes without a deadline
        storage().save(path_of(row.id), File(copy.file))
    return row


@transition
def _reserve(row: SavedFile, run_id: UUID | None) -> None:
    if not Workspace.objects.filter(name=row.workspace_id).exists():
        raise Invalid("workspace", f"there is no workspace named {row.workspace_id!r}")
    row.save(force_insert=True)
    # A step may outlive its run, which would then never let go of the file.
    if run_id and Run.objects.filter(id=run_id, workspace=row.workspace_id, finished_at=None).exists():
        FileUse.objects.create(file=row, holder=run_id, place=run_id)
    arm(REMOVE, row.id, timezone.now() + _KEEP_UNUSED, workspace=row.workspace_id)


def keep_privately(references: Iterable[Mapping[str, Any]], run_id: UUID, user_id: Any) -> None:
    """Have a run keep those of the files that this user uploaded, without showing them to its readers."""
    if ids := [one["id"] for one in references if _ID.fullmatch(str(one["id"]))]:
        own = SavedFile.objects.select_for_update().filter(id__in=ids, uploaded_by=user_id).order_by("id")
        uses = [FileUse(file=row, holder=run_id, place=PRIVATE) for row in own]
        FileUse.objects.bulk_create(uses, ignore_conflicts=True)


def reference_to(row: SavedFile) -> dict[str, Any]:
    return {name: getattr(row, name) for name in FIELDS}


def by_id(id: Any, workspace: str) -> SavedFile | None:
    if not (isinstance(id, str) and _ID.fullmatch(id)):
        return None
    return SavedFile.objects.filter(id=id, workspace_id=workspace).first()


def find(reference: Mapping[str, Any], workspace: str) -> SavedFile:
    """Anyone can write a reference, so all of it must be true, and of a file in this workspace."""
    row = by_id(reference["id"], workspace)
    if row is None or any(reference[name] != value for name, value in reference_to(row).items()):
        raise NotFound(
            f"The workspace {workspace} has no file {str(reference['name'])[:255]!r} with this id, size "
            "and digest. It was removed, it is another workspace's, or its reference was changed."
        )
    return row


def check_references(text: str, workspace: str, field: str) -> None:
    """Refuse a saved value that refers to a file which is not there."""
    for reference in references_in(shown(text)) if MARK in text else ():
        try:
            find(reference, workspace)
        except NotFound as error:
            raise Invalid(field, str(error)) from None


def references_in(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict) and data.keys() >= set(FIELDS) and str(data["id"]).startswith(MARK):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from references_in(part)


def open_verified(row: SavedFile) -> IO[bytes]:
    """A private copy on disk. It is checked first, so even a reader that stops early gets no wrong byte."""
    altered = FileAltered(f"The stored file {row.name!r} no longer matches its digest.")
    try:
        with storage().open(path_of(row.id)) as stored, copied(stored, row.size) as copy:
            if copy.sha256 != row.sha256:
                raise altered
            copy.file.flush()
            verified = open(os.dup(copy.file.fileno()), "rb")  # noqa: SIM115
    except TooLarge:
        raise altered from None
    except FileNotFoundError:
        raise FileAltered(
            f"The stored file {row.name!r} is missing. Do web and workers share BIDE_FILES?"
        ) from None
    verified.seek(0)
    return verified


@deadline("file.remove", Queue.IO)
def REMOVE(key: str) -> FollowUp | None:
    """Remove a file that nothing keeps. Repeating that is harmless, so it needs no claim."""
    if not _ID.fullmatch(key):
        return None
    # The triggers share this lock, so a use is either seen here or finds no file.
    row = SavedFile.objects.select_for_update().filter(id=key).first()
    if FileUse.objects.filter(file_id=key).exists():
        return None
    if row:
        row.delete()
    arm(REMOVE, key, timezone.now() + _REMOVE_AGAIN)
    return partial(_delete, key)


def _delete(id: str) -> None:
    call_limits.within(_REMOVE_SECONDS, partial(storage().delete, path_of(id)))
    disarm(REMOVE, id)
